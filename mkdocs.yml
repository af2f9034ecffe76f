site_name: minigrad
site_description: A neural-network engine that a learner can read in an afternoon
use_directory_urls: false # so that site/index.html works straight from the disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [wide.css, course/chapters.css]

hooks: [docs/course/hooks.py]
watch: [minigrad/course]

markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [docs/reference/docstrings.py]
            filters: public
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 80

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Coming from PyTorch: from-pytorch.md
  - The course:
      - course/index.md
      - course/engine.md
      - course/01-neuron.md
      - course/02-four-methods.md
      - course/03-layer.md
      - course/04-softmax.md
      - course/05-wrapper.md
      - course/06-optimizer.md
      - course/07-overfitting.md
      - course/08-normalisation.md
      - course/09-convolution.md
      - course/10-tape.md
      - course/11-recurrence.md
      - course/12-attention.md
      - course/13-gpt.md
      - course/14-higher-derivatives.md
      - course/15-kernels.md
      - course/reading-order.md
      - course/assignments.md
  - Models:
      - layers.md
      - sequences.md
      - custom-layers.md
      - wrappers.md
      - losses.md
  - Derivatives:
      - autodiff.md
      - transforms.md
      - numpy.md
      - numpy-functions.md
  - Training:
      - command-line.md
      - training.md
      - data.md
      - optimizers.md
      - schedules.md
      - metrics.md
      - pictures.md
  - Files:
      - file-format.md
      - onnx.md
      - onnx-operators.md
      - onnx-export.md
  - Speed:
      - backends.md
      - compile.md
      - performance.md
      - gpu.md
      - several-machines.md
  - Development:
      - contributing.md
      - architecture.md
      - kernels.md
  - API reference:
      - reference/minigrad.md
      - reference/nn.md
      - reference/losses.md
      - reference/optim.md
      - reference/schedule.md
      - reference/autodiff.md
      - reference/data.md
      - reference/metrics.md
      - reference/train.md
      - reference/viz.md
      - reference/onnx.md
