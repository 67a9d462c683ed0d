# Writes options.json: R's answers for offsets, weights, clusters, categories, profile limits and predictions.
# Run in this folder: Rscript options.R
# Breslow's method is exact when a set has one case, and the exact method takes no weights or clusters.
suppressMessages(library(survival))
d <- read.csv("data.csv")
d <- d[complete.cases(d[c("gall", "hyp", "ob", "est", "non", "age")]), ]
d <- d[ave(d$case, d$set, FUN = function(y) sum(y) == 1 && length(y) > 1) == 1, ]
d$known <- cos(as.numeric(rownames(d)))
d$count <- 1 + d$set %% 3
d$sampling <- 0.5 + (d$set %% 7) / 3
d$clinic <- d$set %% 20
d$dose <- factor(c("none", "low", "high", "high")[d$cest + 1], c("low", "high", "none"))

tight <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)
run <- function(terms, ...) {
  formula <- as.formula(paste("Surv(rep(1, nrow(d)), case) ~", terms, "+ strata(set)"))
  do.call(coxph, list(formula, d, ties = "breslow", control = tight, ...))
}
base <- c("gall", "hyp", "ob", "est", "non", "age")
plain <- paste(base, collapse = " + ")
themed <- "I(gall + hyp + ob) + I(est + non) + age"
fits <- list(
  offset = run(paste(plain, "+ offset(known)")),
  counts = run(plain, weights = d$count),
  sampling = run(plain, weights = d$sampling, robust = TRUE, cluster = d$set),
  cluster = run(plain, cluster = d$clinic),
  everything = run(paste(plain, "+ offset(known)"), weights = d$sampling, cluster = d$clinic),
  reduced_everything = run(paste(themed, "+ offset(known)"), weights = d$sampling, cluster = d$clinic),
  categories = run("gall + hyp + ob + age + dose"),
  formula = run("gall * est + log(age) + I(hyp + 2 * ob) + non + offset(known / 2)")
)
answers <- lapply(fits, function(fit) list(coef = coef(fit), se = sqrt(diag(vcov(fit)))))

full <- run(plain)
deviance <- function(term, value) {
  others <- paste(setdiff(base, term), collapse = " + ")
  2 * (full$loglik[2] - run(sprintf("%s + offset(%.17g * %s)", others, value, term))$loglik[2])
}
limits <- function(side) sapply(base, function(term) {
  ends <- coef(full)[term] + c(0, side * 4)
  uniroot(function(value) deviance(term, value) - qchisq(0.95, 1), sort(ends), tol = 1e-11)$root
})
answers$profile <- list(
  lower = limits(-1), upper = limits(1), p_value = pchisq(sapply(base, deviance, 0), 1, lower.tail = FALSE)
)
test <- anova(run(themed), full)
answers$themes <- list(statistic = test[2, 2], df = test[2, 3], p_value = test[2, 4])
answers$predicted <- list(probability = predict(fits$offset, type = "expected"))

entry <- function(names, values) paste0('"', names, '": ', values)
numbers <- function(values) paste0("[", paste(sprintf("%.12g", values), collapse = ", "), "]")
block <- function(answer) paste0("{", paste(entry(names(answer), sapply(answer, numbers)), collapse = ", "), "}")
writeLines(c("{", paste(entry(names(answers), sapply(answers, block)), collapse = ",\n"), "}"), "options.json")
