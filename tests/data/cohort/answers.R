suppressMessages(library(survival))
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)
pbc <- read.csv("pbc/data.csv"); heart <- read.csv("heart/data.csv"); nwtco <- read.csv("nwtco/data.csv")
row <- seq_len(nrow(pbc))
pbc <- transform(pbc, known = cos(row), w = 0.5 + row %% 7 / 3, clinic = row %% 40, entry = (row %% 5) * years / 6,
                 gappy = ifelse(row %% 4 == 0, NA, copper))
json <- function(x) {
  if (is.list(x)) return(sprintf("{%s}", paste0('\n"', names(x), '": ', sapply(x, json), collapse = ",")))
  sprintf("[%s]", paste(sprintf("%.13g", x), collapse = ", "))
}
fitted <- function(fit) list(coef = coef(fit), se = sqrt(diag(vcov(fit))), log_likelihood = logLik(fit), aic = AIC(fit))
zph <- function(fit) sapply(c("km", "rank", "log", "identity"), function(t) cox.zph(fit, t)$table[, 1], simplify = FALSE)

plain <- coxph(Surv(time, event) ~ age + bili + protime + factor(edema), pbc, control = tight)
rows <- coxph(Surv(start, time, event) ~ age + year + surgery + transplant, heart, control = tight)
everything <- function(ties) coxph(Surv(entry, years, event) ~ age + bili + offset(known) + strata(sex), pbc,
                                   weights = w, cluster = clinic, ties = ties, control = tight)
strata <- coxph(Surv(entry, years, event) ~ age + bili + strata(sex), pbc, control = tight)
exact <- glm.control(epsilon = 1e-14)
logistic <- glm(event ~ age + bili + offset(known), binomial, pbc, control = exact)
survey <- glm(event ~ age + bili, quasibinomial, pbc, weights = w, control = exact)
bread <- summary(survey)$cov.unscaled
scores <- rowsum(model.matrix(survey) * pbc$w * (pbc$event - stats::fitted(survey)), pbc$clinic)
writeLines(json(list(
  plain = c(fitted(plain), zph = list(zph(plain)), risk = list(predict(plain, type = "risk", reference = "zero")[1:5]),
            against_age = 2 * (logLik(plain) - logLik(update(plain, . ~ age)))),
  rows = c(fitted(rows), zph = list(zph(rows)), dfbeta = list(t(residuals(rows, "dfbeta", collapse = heart$id)[1:10, ]))),
  strata = c(fitted(strata), zph = list(zph(strata))),
  efron = fitted(everything("efron")), breslow = fitted(everything("breslow")),
  gappy = fitted(coxph(Surv(entry, years, event) ~ gappy + age + strata(sex), pbc, control = tight)),
  logistic = c(fitted(logistic), chance = list(stats::fitted(logistic)[1:5])),
  gappy_logistic = fitted(glm(event ~ gappy + age, binomial, pbc, control = exact)),
  survey = list(coef = coef(survey), se = sqrt(diag(bread %*% crossprod(scores) %*% bread)))
)), "answers.json")
