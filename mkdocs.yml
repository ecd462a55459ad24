site_name: dynamic-kernels
site_description: Context-aware layers for Keras
exclude_docs: hooks/
hooks:
  - docs/hooks/formulas.py
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - admonition
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            docstring_options: { warn_unknown_params: false }
nav:
  - Quick start: index.md
  - Installing: install.md
  - Guides:
      - Which way to add a context: guides/choosing.md
      - From simulation runs to a surrogate: guides/surrogates.md
      - Your own network for a field: guides/fields.md
      - Training from the equation alone: guides/equation.md
      - From a data frame to a model: guides/estimators.md
      - Try it on your table: compare.md
      - A forecaster with a static context: guides/forecasting.md
      - A categorical context: guides/categories.md
      - Many customers on one frozen model: guides/adapters.md
      - Converting a trained model: guides/adapting.md
      - Exporting a model: guides/exporting.md
  - Methods:
      - Dynamic kernels: dynamic-kernels.md
      - Contextual neurons: contextual-neurons.md
      - Departures from the papers: departures.md
  - Results:
      - Surrogates of public simulations: experiments/simulations.md
      - Parametric fields: experiments/fields.md
      - Benchmark: benchmark.md
      - What reproduces: experiments/claims.md
      - Running experiments: experiments/index.md
      - Artificial data: experiments/artificial.md
      - COVID forecasts: experiments/covid.md
      - Photos: experiments/geo100.md
      - UCI data: experiments/uci.md
      - GPUs and several machines: experiments/scale.md
  - Reference:
      - API: api.md
      - What works with Keras: compatibility.md
      - Reading tables: tables.md
      - Releasing: releasing.md
