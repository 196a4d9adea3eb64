# The runs that questions 1 and 4 of presets/study.yaml compare. Each arm is a separate study in
# results/study-<arm>. Its config is the preset, overridden by `shared` and then by its `arms` entry.
shared:
  signatures:
    datasets: [tiny-imagenet-sample, fashion-sample]
    encoders: [resnet18]
    methods: [simclr]
    angles: [45, 90, 135]
    max_images: 640    # One epoch is 16 steps.
    controls: [frozen, rotated_negatives, second_only, disc]
  segmentation: {datasets: []}
  hog: {datasets: []}
  pretexts: {datasets: []}
  policies: {datasets: []}

arms:
  frozen-32: {signatures: {pretrain: {batch_norm: frozen, epochs: 2}}}
  frozen-96: {signatures: {pretrain: {batch_norm: frozen, epochs: 6}}}
  frozen-384: {signatures: {pretrain: {batch_norm: frozen, epochs: 24}}}
  batch-32: {signatures: {pretrain: {batch_norm: batch, epochs: 2}}}
  batch-96: {signatures: {pretrain: {batch_norm: batch, epochs: 6}}}
  batch-384: {signatures: {pretrain: {batch_norm: batch, epochs: 24}}}
  # MoCo's published optimizer, which is too aggressive for so short a run.
  sgd-32:
    signatures: {pretrain: {batch_norm: batch, epochs: 2}}
    simclr: {optimizer: sgd}
  frozen-32-64px:
    signatures:
      {datasets: [tiny-imagenet-sample], image_size: 64, pretrain: {batch_norm: frozen, epochs: 2}}
  batch-32-64px:
    signatures:
      {datasets: [tiny-imagenet-sample], image_size: 64, pretrain: {batch_norm: batch, epochs: 2}}
  # This arm was added after question 4 was first answered: in nine epochs, the autoencoder did not
  # always beat chance. It uses paper B's learning rate, which was stable in a pilot run with
  # another seed.
  autoencoder:
    signatures: {datasets: []}
    pretexts:
      datasets: [cifar10-sample, fashion-sample, mnist-sample]
      tasks: [autoencoder]
      epochs: 36
      learning_rate: 0.1
