name: napari-mcmr
display_name: MRI motion correction
categories: [Image Processing, IO, Visualization]
contributions:
  commands:
    - id: napari-mcmr.reader
      title: Open raw MRI data or a result
      python_name: napari_mcmr.app.gui.plugin:get_reader
    - id: napari-mcmr.sample_tse
      title: Sample of a moving brain
      python_name: napari_mcmr.app.gui.plugin:sample_tse
    - id: napari-mcmr.sample_cine
      title: Sample of a beating heart
      python_name: napari_mcmr.app.gui.plugin:sample_cine
    - id: napari-mcmr.workbench
      title: Open the workbench
      python_name: napari_mcmr.app.gui.plugin:WorkbenchWidget
  readers:
    - command: napari-mcmr.reader
      accepts_directories: true
      filename_patterns:
        - "*.h5"
        - "*.hdf5"
        - "*.mrd"
        - "*.ismrmrd"
        - "*.dat"
        - "*.twix"
        - "*.cfl"
        - "*.hdr"
        - "*.npy"
        - "*.npz"
        - "*.mat"
        - "*summary.json"
        - "*settings.toml"
        - "*report.html"
  sample_data:
    - command: napari-mcmr.sample_tse
      key: tse
      display_name: Moving brain (TSE)
    - command: napari-mcmr.sample_cine
      key: cine
      display_name: Beating heart (cine)
  widgets:
    - command: napari-mcmr.workbench
      display_name: Workbench
