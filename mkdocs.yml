site_name: dco
site_description: Learn weather operators from gridded data, score them, and forecast at any grid or point.
# The built pages open from the disk, and fetch nothing.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: true

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - own-data.md
      - fields.md
      - era5.md
      - training.md
      - days-ahead.md
      - scores.md
      - verification.md
      - stations.md
      - forecasts.md
      - today.md
      - library.md
      - own-model.md
  - Background:
      - model.md
      - paper.md
      - study.md
      - benchmarks.md
      - architecture.md
  - Reference:
      - cli.md
      - api.md
      - formats.md
      - limits.md
      - glossary.md
      - compatibility.md
      - changelog.md
