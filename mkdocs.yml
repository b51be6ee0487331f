site_name: layerdiff
site_description: Find the layer that makes a neural network wrong on a target, and why
site_dir: build/site
# The site has no address. With plain .html links, it opens from the disk.
use_directory_urls: false
strict: true

theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN.
  navigation_depth: 2
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          # The source is read and not imported, so the site builds without the compiled core.
          paths: [python]
          options:
            allow_inspection: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - install.md
      - Tutorial: tutorial.md
  - Guides:
      - onnx.md
      - pytorch.md
      - qnn.md
      - litert.md
      - inputs.md
      - tasks.md
      - tune.md
      - tickets.md
      - ci.md
      - datasets.md
      - viewers.md
      - backends.md
  - Reference:
      - reference.md
      - api.md
      - formats.md
      - metrics.md
      - causes.md
      - operators.md
      - qnn-options.md
      - saver.md
      - tflite.md
  - How it works:
      - verdicts.md
      - rules.md
      - benchmarks.md
      - architecture.md
