library(survival)
library(splines)
set.seed(1)
sets <- 90
n <- 3 * sets
d <- data.frame(
  set = rep(1:sets, each = 3), x = round(rnorm(n), 2), z = round(rlnorm(n, 0, 0.6), 2),
  pm2.5 = round(runif(n, 1, 9), 1), k = sample(1:3, n, TRUE), g = sample(c("a", "b", "c"), n, TRUE),
  age = rep(sample(30:70, sets, TRUE), each = 3), sex = rep(sample(c("f", "m"), sets, TRUE), each = 3)
)
utility <- 0.7 * d$x + 0.4 * log(d$z) + 0.3 * d$k - log(rexp(n))
d$y <- as.integer(utility == ave(utility, d$set, FUN = max))
d$y[d$set <= 3] <- 0
d$gap <- ifelse(runif(n) < 0.1, NA, round(rnorm(n), 2))
# Levels that are found only where a set has no case, or where all its members share them.
d$last <- ifelse(d$set %in% 4:18, "z", d$g)
d$first <- ifelse(d$set %in% 4:6, "0a", d$g)
d$lost <- ifelse(d$set <= 3, "z", d$g)
d$cell <- ifelse(d$k == 3 & d$g == "c", "b", d$g)
write.csv(d, "data.csv", row.names = FALSE)

models <- c(
  ".", ". - last - first - lost - cell - set", "x + z + k - z", "0 + g", "g - 1", "(x + z + g)^2",
  "(x + z + pm2.5)^3 - x:z", "g/x", "x %in% g", "g + x %in% g", "(g + factor(k))/x", "x:g", "g:factor(k)",
  "x * g", "x:z + x:g", "factor(k) * g", "factor(k) * cell", "x * age", "x * sex", "x:sex", "x * age * sex",
  "factor(k) * age", "factor(k) + factor(k):age", "g * sex", "ns(x, df = 2) * sex", "last + x", "first + x",
  "lost + x", "x * last", "as.factor(k)", "relevel(factor(k), ref = '2')", "relevel(factor(g), 3)",
  "factor(k, levels = c(3, 1, 2), labels = c('high', 'low', 'mid'))", "factor(k, levels = 1:2)",
  "ordered(k)", "C(factor(k), contr.sum)", "C(factor(g), contr.helmert)", "as.numeric(factor(2 * k))",
  "x + I(x^2) + I(-x^3)", "I(2^-x)", "I(z^2 / 2 + 1)", "I(k^2)", "I(k %% 2)", "I(k %/% 2)",
  "cos(x) + log2(z) + log10(pm2.5) + log1p(k)", "sqrt(z) + abs(x) + exp(x) + log(pm2.5, base = 3)",
  "round(x) + floor(z) + ceiling(pm2.5)", "ns(x, df = 4)", "ns(z, 3)", "splines::ns(gap, df = 3)", "ns(x)",
  "ns(x, knots = c(-0.5, 0.5), Boundary.knots = c(-1, 1))", "ns(z, knots = quantile(z, c(0.3, 0.6)))",
  "bs(x, df = 5)", "bs(x)", "bs(x, knots = 0, degree = 1)", "poly(x, 3)", "poly(z, degree = 2, raw = TRUE)",
  "cut(x, 3)", "cut(x, c(-Inf, -0.5, 0.5, Inf))", "cut(z, quantile(z), include.lowest = TRUE)",
  "cut(z, quantile(z, 0:3 / 3))", "cut(pm2.5, seq(1, 9, by = 2), right = FALSE, include.lowest = T)",
  "cut(x, breaks = c(-9, 0, 9), labels = c('low', 'high'))",
  "cut(z, quantile(z, probs = seq(0, 1, length.out = 5)), labels = FALSE, include.lowest = TRUE)",
  "as.numeric(cut(x, 4))", "scale(z)", "scale(gap)", "scale(z, scale = FALSE)", "scale(z, FALSE)",
  "I(z / sd(z))", "I(z / IQR(z))", "I(z > median(z))", "I(gap > median(gap, na.rm = TRUE))",
  "I(x - mean(x)):z", "I(x > 0):z", "(x > 0)", "I(x > 0 & z > 1)", "I(k == 1 | !x > 0)", "I(gap > 0 & x > 0)",
  "I(g == 'a') + I(g != 'c'):x", "I(g %in% c('a', 'c'))", "I(2 * k %in% 1:2 + x)", "ifelse(x > 0, z, 0)",
  "ifelse(k == 1, gap, 0)", "ifelse(x > 0, 'high', 'low')", "ifelse(x > 1, NA, z)",
  "is.na(gap) + ifelse(is.na(gap), 0, gap)", "pmin(z, 2) + pmax(x, 0)", "`pm2.5` + log(`z`)",
  "x + offset(log(z)) + offset(k / 2)"
)
numbers <- function(values) paste(ifelse(is.na(values), "null", sprintf("%.10g", values)), collapse = ", ")
entries <- sapply(models, function(model) {
  columns <- if (model == ".") c("y", "set", "x", "g", "age", "sex") else names(d)
  fit <- suppressWarnings(clogit(as.formula(paste("y ~", model, "+ strata(set)")), d[columns], eps = 1e-11))
  sprintf('"%s": {"log_likelihood": %s, "coef": [%s]}', model, numbers(fit$loglik[2]), numbers(coef(fit)))
})
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "clogit.json")
