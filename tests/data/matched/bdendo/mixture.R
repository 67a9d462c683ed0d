# Writes mixture.json: R's answers for increments and mixtures, from clogit and linear contrasts.
# Run in this folder: Rscript mixture.R
suppressMessages(library(survival))
d <- read.csv("data.csv")
d <- d[complete.cases(d[c("gall", "hyp", "ob", "est", "non", "age")]), ]
d <- d[ave(d$case, d$set, FUN = function(y) sum(y) == 1 && length(y) > 1) == 1, ]
row <- as.numeric(rownames(d))
d$lead <- exp(cos(row) + d$case / 3)
d$zinc <- 40 + 9 * sin(2 * row) - 2 * d$case
exposures <- c("gall", "lead", "zinc", "est", "non")
groups <- list(exposures, c("gall", "lead", "zinc"), c("est", "non"))

answer <- function(d, spread) {
  fit <- clogit(case ~ gall + lead + zinc + est + non + age + strata(set), d, eps = 1e-11)
  per <- sapply(d[names(coef(fit))], function(x) if (length(unique(x)) == 2) 1 else spread(x))
  contrasts <- t(sapply(groups, function(members) per * (names(per) %in% members)))
  estimate <- drop(contrasts %*% coef(fit))
  se <- sqrt(diag(contrasts %*% vcov(fit) %*% t(contrasts)))
  effects <- (per * coef(fit))[exposures]
  list(
    per = per, odds_ratio = exp(per * coef(fit)), or_lower = exp(per * confint(fit)[, 1]),
    estimate = estimate, se = se, p_value = 2 * pnorm(-abs(estimate / se)),
    share = effects / ave(effects, effects > 0, FUN = sum)
  )
}
repeated <- do.call(rbind, lapply(0:2, function(copy) transform(d[d$set %% 3 >= copy, ], set = set + 1000 * copy)))
answers <- list(sd = answer(d, sd), iqr = answer(d, IQR), sd_counts = answer(repeated, sd), iqr_counts = answer(repeated, IQR))

entry <- function(names, values) paste0('"', names, '": ', values)
numbers <- function(values) paste0("[", paste(sprintf("%.12g", values), collapse = ", "), "]")
block <- function(answer) paste0("{", paste(entry(names(answer), sapply(answer, numbers)), collapse = ", "), "}")
writeLines(c("{", paste(entry(names(answers), sapply(answers, block)), collapse = ",\n"), "}"), "mixture.json")
