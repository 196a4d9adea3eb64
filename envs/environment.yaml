# conda env create -f envs/environment.yaml && conda activate rotsig
name: rotsig
channels: [conda-forge]
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable ..
