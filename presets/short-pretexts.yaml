# The pretext comparison at a length that suits a CPU, for your own images:
#   rotsig run --images path/to/images --pretexts --configfile presets/short-pretexts.yaml
# Tasks that learn slowly, as jigsaw does, rank lower here than they would at full length. To let
# jigsaw leave chance in so few steps, add --config pretexts.permutations=6.
pretexts:
  image_size: 32
  max_images: 1000
  epochs: 20
  batch_size: 32
  evaluation: {epochs: 40, batch_size: 32}
