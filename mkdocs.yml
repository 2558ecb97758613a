site_name: jaxac
site_description: Continuous-action actor-critic learning in pure JAX
use_directory_urls: false  # The built site then opens from disk, without a server.
exclude_docs: /plugins/
hooks: [docs/plugins/repository_files.py]
watch: [README.md, CHANGELOG.md, figures, jaxac]

theme:
  name: readthedocs
  hljs_languages: [python-repl]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      use_pygments: false  # The theme highlights with highlight.js.
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub, non-ASCII letters included.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/plugins/runtime_details.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # One entry of an Args section may describe several parameters.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: public
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Getting started:
      - installation.md
      - choosing-an-agent.md
      - general.md
  - Guide:
      - sweeps.md
      - tuning.md
      - comparing.md
      - continuing.md
      - command-line.md
      - scaling.md
      - accelerators.md
      - results.md
      - diagnostics.md
      - storage.md
      - deploying.md
      - composing.md
      - gradients.md
      - environments.md
      - linear.md
      - agents.md
      - off-policy.md
      - offline.md
      - networks.md
      - notebooks.md
  - API reference:
      - reference/index.md
      - reference/core.md
      - reference/agents.md
      - reference/envs.md
      - reference/components.md
      - reference/analysis.md
  - Experiments:
      - findings.md
      - zhang2016.md
      - zhang2016-grid.md
      - zimmer2016.md
      - performance.md
  - Project:
      - architecture.md
      - CHANGELOG.md
