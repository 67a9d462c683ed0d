library(survival)
library(splines)
set.seed(4)
# Sets of 1:1, 1:3, 3:1 and 2:3. The models of single fits use the first two kinds.
cases <- rep(c(1, 1, 3, 2), c(40, 70, 10, 24))
sizes <- rep(c(2, 4, 4, 5), c(40, 70, 10, 24))
n <- sum(sizes)
d <- data.frame(
  set = rep(seq_along(sizes), sizes), x = round(rnorm(n), 3), dose = round(rlnorm(n, 1, 0.6), 3),
  bmi = round(rnorm(n, 26, 4), 1), smoke = sample(c("never", "former", "now"), n, TRUE),
  tied = round(rlnorm(n), 3) * rbinom(n, 1, 0.4), binary = rbinom(n, 1, 0.8)
)
utility <- 0.6 * d$x + log(d$dose) + 0.4 * (d$smoke == "now") - log(rexp(n))
d$case <- as.integer(ave(-utility, d$set, FUN = rank) <= rep(cases, sizes))
d$clinic <- d$set %% 25
d$gappy <- ifelse(runif(n) < 0.3, NA, round(d$x + rnorm(n), 3))
d$no_now <- ifelse(d$smoke == "now", NA, round(rnorm(n), 3))
d$no_former <- ifelse(d$smoke == "former", NA, round(rnorm(n), 3))
write.csv(d, "data.csv", row.names = FALSE)

numbers <- function(x) paste0("[", paste(sprintf("%.12g", x), collapse = ", "), "]")
object <- function(parts, gap = "\n") paste0("{", paste0('"', names(parts), '": ', parts, collapse = paste0(",", gap)), "}")
record <- function(...) object(sapply(list(...), numbers), " ")
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
model <- function(terms, data, ...) clogit(reformulate(c(terms, "strata(set)"), "case"), data, control = tight, ...)

own_rows <- function(name) {
  own <- d[!is.na(d[[name]]), ]
  own[ave(own$case, own$set) %% 1 > 0, ]
}
exposures <- c("x", "dose", "tied", "binary", "gappy", "no_now", "no_former")
scanned <- sapply(exposures, function(name) {
  own <- own_rows(name)
  row <- coef(summary(model(c(name, "bmi", "smoke"), own)))[1, ]
  c(row[c(1, 3, 5)], sum(own$case), sd(own[[name]]), IQR(own[[name]]))
})
quartiles <- sapply(c("dose", "tied", "gappy", "no_now"), function(name) {
  own <- own_rows(name)
  controls <- own$case == 0
  own$group <- cut(own[[name]], c(-Inf, unique(quantile(own[[name]][controls], 1:3 / 4)), Inf))
  own$median <- tapply(own[[name]][controls], own$group[controls], median)[own$group]
  own$rank <- as.integer(own$group)
  table <- function(term) coef(summary(model(c(term, "bmi", "smoke"), own)))
  groups <- table("group")[seq_len(nlevels(own$group) - 1), , drop = FALSE]
  record(
    estimate = groups[, 1], se = groups[, 3], cases = tapply(own$case, own$group, sum),
    median = table("median")[1, 5], rank = table("rank")[1, 5]
  )
})

s <- d[d$set <= 110, ]
fit <- function(terms) eval(bquote(coxph(
  .(reformulate(c(terms, "strata(set)"), quote(Surv(rep(1, nrow(s)), case)))), s, method = "breslow", control = tight
)))
alone <- fit("smoke")
straight <- fit(c("dose", "x", "smoke"))
curved <- fit(c("ns(dose, df = 3)", "x", "smoke"))
crossed <- fit(c("dose", "x * smoke"))
robust <- fit(c("dose", "x * smoke", "cluster(clinic)"))
nested <- function(smaller, larger) numbers(unlist(anova(smaller, larger)[2, 2:4]))
wald <- function(fitted, pattern) {
  at <- grep(pattern, names(coef(fitted)))
  numbers(coef(fitted)[at] %*% solve(vcov(fitted)[at, at], coef(fitted)[at]))
}
# The same spline with the straight line as its first column, which leaves the bends to the other two.
bent <- fit(c("dose", "I(ns(dose, df = 3)[, 1:2])", "x", "smoke"))
curve <- function(fitted, change) record(estimate = change %*% coef(fitted), se = sqrt(diag(change %*% vcov(fitted) %*% t(change))))
basis <- predict(ns(s$dose, df = 3), c(3, 1, 2, 5, 9))

writeLines(object(c(
  scan = record(
    estimate = scanned[1, ], se = scanned[2, ], p_value = scanned[3, ], q_value = p.adjust(scanned[3, ], "BH"),
    cases = scanned[4, ], sd = scanned[5, ], iqr = scanned[6, ]
  ),
  quartiles = object(quartiles),
  aic = numbers(sapply(list(alone, straight, curved), AIC)),
  alone = numbers(coef(alone)), exposures = nested(alone, straight), spline = nested(straight, curved),
  interaction = wald(crossed, ":"), robust = wald(robust, ":"), dose = wald(curved, "dose"), bends = wald(bent, "ns"),
  curve = curve(curved, cbind(sweep(basis[-1, ], 2, basis[1, ]), 0, 0, 0)),
  curve_now = curve(crossed, outer(c(-1, 2), names(coef(crossed)) %in% c("x", "x:smokenow"))),
  dfbeta = numbers(residuals(straight, "dfbeta", collapse = s$set)),
  dfbetas = numbers(residuals(straight, "dfbetas", collapse = s$set))
)), "answers.json")
