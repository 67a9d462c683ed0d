site_name: rrjax
use_directory_urls: false  # so that the site can be read from a folder
theme: readthedocs
hooks: [docs/site.py]
exclude_docs: |
  /site.py
  __pycache__/
validation:
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options: {warnings: false}
            filters: ["!^_(?!_call__$)"]
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Start:
      - start/matched-tutorial.md
      - start/spectra-tutorial.md
      - start/which-method.md
  - How-to:
      - how-to/matched-input.md
      - how-to/matched-results.md
      - how-to/cohorts.md
      - how-to/scans.md
      - how-to/model-checks.md
      - how-to/imputation.md
      - how-to/partial-factor.md
      - how-to/spectra.md
      - how-to/partial-factor-options.md
      - how-to/bayesian-partial-factor.md
      - how-to/simulation-studies.md
      - how-to/own-designs.md
      - how-to/python-methods.md
      - how-to/large-studies.md
      - how-to/gpus.md
  - Methods:
      - methods/default-prior.md
      - methods/samplers.md
      - methods/empirical-bayes-intervals.md
      - methods/imputation.md
      - methods/differences-from-the-paper.md
      - methods/partial-factor-results.md
      - methods/diagnostics.md
      - methods/architecture.md
  - Look-up:
      - look-up/api.md
      - look-up/fit-command.md
      - look-up/spectra-command.md
      - look-up/study-command.md
      - look-up/benchmarks.md
      - CHANGELOG.md
  - Reference:
      - reference/rrjax.md
      - reference/plots.md
      - reference/study.md
      - reference/others.md
