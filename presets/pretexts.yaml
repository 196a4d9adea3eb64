# Paper B at full size: 16 domains, six tasks, and the supplement's ablations.
name: pretexts
seeds: [0]                      # chosen; seed spread needs two or more

signatures: {datasets: []}
segmentation: {datasets: []}
hog: {datasets: []}

pretexts:
  datasets: &domains
    [aircraft, cifar100, cub, daimlerpedcls, dtd, gtsrb, isic, merced, omniglot, scenes, svhn,
     ucf101, vgg-flowers, bach, protein-atlas, kather]
  tasks: [rotation, jigsaw, instance, autoencoder, supervised, random]
  image_size: 64
  max_images: null
  epochs: 120
  batch_size: 512
  variants:
    no_earlier_stopping: *domains
    no_flips: [gtsrb, svhn, omniglot]
    weight_decay: *domains
  transfer: [cifar100]          # chosen
