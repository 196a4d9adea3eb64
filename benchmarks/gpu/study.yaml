# The study whose values `make test-gpu` compares with cpu_values.csv. After changing it, or a
# protocol, record the CPU values again: python -m benchmarks.gpu.agreement --record
name: agreement
seeds: [0, 1, 2]
jobs_per_gpu: 4

signatures:
  datasets: [photos]
  angles: [45, 90, 10]
  max_images: 320
  pretrain: {epochs: 3, batch_size: 32}
  controls: []

policies:
  datasets: [digits]
  rotations: [none, 180]
  max_images: 600
  pretrain: {epochs: 6, batch_size: 32}

segmentation:
  angles: [45, 90]
  image_size: 32
  max_images: 120
  pretrain: {epochs: 3, batch_size: 16}
  finetune: {epochs: 4, batch_size: 8}
  saliency: {samples: 4}

hog:
  datasets: [photos]
  angles: [45, 90]
  image_size: 32
  max_images: 120

pretexts:
  datasets: [digits]
  tasks: [supervised, rotation]
  image_size: 32
  max_images: 300
  epochs: 6
  batch_size: 16
  learning_rate: 0.01
  evaluation: {epochs: 20, batch_size: 32}
