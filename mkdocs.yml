site_name: napari-mcmr
exclude_docs: "*.py"
nav:
  - index.md
  - walkthrough.md
  - formats.md
  - results.md
  - methods.md
  - papers.md
  - training.md
  - model-cards.md
  - batch.md
  - cli.md
  - python.md
  - performance.md
  - architecture.md
