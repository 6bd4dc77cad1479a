# The manual: `scripts/run mkdocs serve`, or `scripts/run mkdocs build` for a copy in site/.
site_name: warpenv
site_description: Multi-agent reinforcement-learning environments for GPUs and CPUs
use_directory_urls: false  # so that site/index.html also works without a server

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # fetch nothing from other hosts
  features: [navigation.tabs, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [scripts/mkdocs_sources.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 80

nav:
  - Start:
      - index.md
      - tutorial.md
      - cpp-tutorial.md
      - warpdrive.md
      - glossary.md
  - Writing environments:
      - declarations.md
      - python-rules.md
      - schemas.md
      - tokens.md
      - turns.md
      - teams.md
      - neighbours.md
      - kernel-api.md
      - checking.md
  - Running and training:
      - simulator.md
      - adapters.md
      - training.md
      - algorithms.md
      - networks.md
      - seeds.md
      - evaluation.md
      - cross-play.md
      - comparing.md
      - sweeps.md
      - wandb.md
      - export.md
      - paper.md
  - Environments:
      - envs/covid.md
      - envs/economy.md
      - envs/overcooked.md
      - envs/overcooked_v2.md
      - envs/smax.md
      - envs/hanabi.md
      - envs/foraging.md
      - envs/warehouse.md
      - envs/mpe_spread.md
      - envs/mpe_tag.md
      - envs/mpe_speaker_listener.md
      - envs/mpe_reference.md
      - envs/tag_continuous.md
      - envs/tag_gridworld.md
      - envs/paint.md
      - Classic control:
          - envs/cartpole.md
          - envs/acrobot.md
          - envs/mountain_car.md
          - envs/mountain_car_continuous.md
          - envs/pendulum.md
  - API reference:
      - api/warpenv.md
      - api/schema.md
      - api/train.md
      - api/networks.md
      - api/evaluation.md
      - api/adapters.md
      - api/check.md
  - Speed and design:
      - benchmarks.md
      - performance.md
      - architecture.md
