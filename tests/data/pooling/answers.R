# Rscript answers.R, in this folder: mice imputes simulated data and pools three kinds of model.
suppressMessages({library(mice); library(survival)})
set.seed(1)
n <- 120
d <- data.frame(set = rep(1:40, each = 3), z = round(rnorm(n), 2), g = factor(sample(c("a", "b", "c"), n, TRUE)))
d$x <- round(0.5 * d$z + rnorm(n), 2)
risk <- 0.6 * d$x + 0.5 * (d$g == "b")
utility <- risk - log(rexp(n))
d$case <- as.integer(utility == ave(utility, d$set, FUN = max))
d$time <- round(rexp(n, exp(risk)), 2) + 0.01
d$event <- rbinom(n, 1, 0.7)
d$x[runif(n) < 0.3] <- NA
d$g[runif(n) < 0.2] <- NA
copies <- mice(d, m = 5, method = c("", "", "pmm", "pmm", "", "", ""), printFlag = FALSE)
write.csv(complete(copies, "long")[-2], "copies.csv", row.names = FALSE, quote = FALSE)

exact <- coxph.control(eps = 1e-12, toler.chol = 1e-13)
models <- list(
  matched = with(copies, clogit(case ~ x + z + g + strata(set), control = exact)),
  cohort = with(copies, coxph(Surv(time, event) ~ x + z + g, control = exact)),
  unmatched = with(copies, glm(case ~ x + z + g, binomial, control = list(epsilon = 1e-14)))
)
pooled <- function(model, dfcom = NULL) {
  found <- pool(models[[model]], dfcom = dfcom)
  s <- summary(found, conf.int = TRUE)
  data.frame(model, dfcom = if (is.null(dfcom)) NA else dfcom, term = s$term, estimate = s$estimate,
             se = s$std.error, lower = s[["2.5 %"]], upper = s[["97.5 %"]], p_value = s$p.value, df = s$df,
             fmi = found$pooled$fmi)
}
answers <- rbind(pooled("matched"), pooled("cohort"), pooled("unmatched"), pooled("matched", Inf))
write.csv(answers, "pooled.csv", row.names = FALSE, quote = FALSE)

# D1 for the two levels of g. mice's own needs the package mitml, and pool.compare drops the covariances.
q <- sapply(models$unmatched$analyses, coef)[4:5, ]
u <- Reduce(`+`, lapply(models$unmatched$analyses, vcov))[4:5, 4:5] / 5
r <- 1.2 * sum(diag(cov(t(q)) %*% solve(u))) / 2
d1 <- c(rowMeans(q) %*% solve(u, rowMeans(q))) / (2 * (1 + r))
p_value <- pf(d1, 2, 4 + 4 * (1 + 0.75 / r)^2, lower.tail = FALSE)
write.csv(data.frame(d1, p_value), "joint.csv", row.names = FALSE)
