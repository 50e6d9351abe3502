site_name: bale
site_description: Read, write, convert and train from machine-learning datasets, without their frameworks
site_dir: build/site
strict: true
# Links name the .html files, so that the site also works without a server.
use_directory_urls: false
hooks: [scripts/docs_hooks.py]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site makes no requests to other hosts.
  font: false
  icon:
    logo: material/package-variant-closed
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false
            unwrap_annotated: true

nav:
  - Getting started:
      - Overview: index.md
      - Getting started: getting-started.md
      - Recipes: recipes.md
  - Guides:
      - By job:
          - Language models: language-models.md
          - Images: images.md
          - Audio: audio.md
          - Video: video.md
          - Robots: lerobot.md
          - Converting and building: convert.md
      - General:
          - Reading and writing: datasets.md
          - Training: training.md
          - Views: views.md
          - Schemas and batches: schemas.md
          - Inspecting and comparing: inspecting.md
          - Arrays as datasets: as-dataset.md
          - Remote storage: remote.md
          - Manifests: manifests.md
          - Ray: ray.md
          - Values and messages: messages.md
  - Formats:
      - .bale: bale.md
      - Parquet and Arrow: tables.md
      - JSON, CSV and text: text.md
      - TFRecord: tfrecord.md
      - WebDataset: webdataset.md
      - Mosaic MDS: mds.md
      - LitData: litdata.md
      - ArrayRecord: arrayrecord.md
      - Arrays and token files: arrays.md
      - DocArray: docarray.md
      - NVFlare DAM: dam.md
      - Hugging Face datasets: huggingface.md
      - Folders and splits: folders.md
  - Reference:
      - Command line: cli.md
      - Python API:
          - Overview: api.md
          - api-reading.md
          - api-writing.md
          - api-training.md
          - api-values.md
          - api-checking.md
          - api-integrations.md
          - api-replacements.md
      - Guarantees:
          - Safety and limits: safety.md
          - File specification: spec-bale.md
          - Message specification: spec-message.md
      - Project:
          - Benchmarks: benchmarks.md
          - Comparison: comparison.md
          - Architecture: architecture.md
          - Contributing: contributing.md
          - Changelog: changelog.md
