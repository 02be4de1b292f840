site_name: memory-toolkits
strict: true
use_directory_urls: false
hooks: [tools/manual.py]
theme:
  name: material
  font: false  # Web fonts would come from another host.
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
