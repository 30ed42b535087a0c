site_name: torch_tritonops
site_dir: build/site
theme: readthedocs
nav:
  - index.md
  - The plugin:
      - usage.md
      - fusion.md
      - compile.md
      - comparing.md
      - verifying.md
      - troubleshooting.md
      - command-line.md
      - deployment.md
      - ops.md
      - declines.md
  - The functions: [windows.md, inference.md, convolutions.md, shapes.md, recipes.md]
  - Speed: [performance.md, measurements.md]
  - Development: [architecture.md, adding-an-op.md, testing.md]
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_submodules: false
            members_order: source
            filters: ["!^_"]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
