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
            members: false
            merge_init_into_class: true
            separate_signature: true
            docstring_options: { warn_unknown_params: false }
nav:
  - Quick start: index.md
  - Guides:
      - Layers: guides/layers.md
      - Sequences: guides/sequences.md
      - Surrogates: guides/surrogates.md
      - Adapters: guides/adapters.md
      - Tables: guides/tables.md
  - The papers:
      - Dynamic kernels: papers/dynamic-kernels.md
      - Contextual neurons: papers/contextual-neurons.md
      - Running the experiments: commands.md
  - Results: results.md
  - Limits: limits.md
  - API: api.md
