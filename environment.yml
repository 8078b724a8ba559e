# From the repository's root: conda env create -f environment.yml
name: dgutils
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - filelock
  - huggingface_hub
  - ipykernel
  - ipython
  - jinja2
  - jupyter_client
  - jupyterlab
  - jupytext
  - markdown-it-py
  - matplotlib-base
  - mdit-py-plugins
  - mlxtend
  - nbclient
  - nbformat
  - numpy
  - pandas
  - papermill
  - pillow
  - pyarrow
  - pydantic>=2
  - pygments
  - pytorch>=2.11
  - pyyaml
  - safetensors
  - scikit-learn
  - scipy
  - torchvision
  - tqdm
  - pip
  - pip:
      - math-core==0.9.0  # not on conda-forge
      - --editable .
