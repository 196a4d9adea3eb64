# The measured study that docs/findings.md describes. Its curves are in the repository and its
# images are not, so `make study` trains nothing: it draws every table and figure again.
#
# The questions and their tests were fixed before any of its points was computed. Intervals are 95%.
# Angle 0 enters no test. study/arms.yaml has the settings that question 1 varies.
#
# 1. When does the 90-degree pattern appear?
#    The dip is the mean pair accuracy at 45 and 135 degrees, minus that at 90. It is there if its
#    interval lies above 0, and absent if its interval lies within 3 points of 0. Batch statistics,
#    length and size matter if the interval of the difference of two dips, paired by seed, leaves
#    out 0. A control explains the dip if the same holds for the dip with and without it.
# 2. Do data sets and models leave fingerprints, in the paper's probe and in matching?
#    A curve's data set, and its model, are named from other curves and other seeds. There is a
#    fingerprint if naming by shape alone beats shuffled labels at p <= 0.05. This is tested on pair
#    accuracy, on pair accuracy with rotated negatives, on match AUC, and on match AUC before
#    pretraining.
# 3. Do Dice and saliency depend on the angle, and do they follow HoG (paper A's Figure 3)?
#    A curve depends on the angle if it varies more than its seeds do, at p <= 0.05. It follows HoG
#    if the interval of their correlation leaves out 0. Each is set beside the ImageNet encoder and
#    the mean mask.
# 4. How do the pretext tasks rank (paper B)?
#    By linear accuracy on 256 features. A task counts only if its own score has left chance. It
#    beats the untrained trunk if the interval of their difference, paired by seed, lies above 0.
# 5. What does `rotsig advise` say, with its defaults, on six samples?
name: study
seeds: [0, 1, 2]

datasets:
  cifar10-sample: {images: samples/cifar10}
  eurosat-sample: {images: samples/eurosat}
  fashion-sample: {images: samples/fashion-mnist}
  gtsrb-sample: {images: samples/gtsrb, group_pattern: '\d+/\d+'}    # frames of one sign
  kvasir-sample: {images: samples/kvasir-seg/images, masks: samples/kvasir-seg/masks}
  lung-sample: {images: samples/lung-masks/cxr, masks: samples/lung-masks/masks}
  mnist-sample: {images: samples/mnist}
  tiny-imagenet-sample: {images: samples/tiny-imagenet/train}

# Every sample gives 240 images, so that the number of steps cannot be what tells them apart.
signatures:
  datasets: [cifar10-sample, eurosat-sample, gtsrb-sample, kvasir-sample, fashion-sample, mnist-sample]
  encoders: [resnet18, mobilenetv2_100, efficientnet_b0, vit_tiny_patch16_224]
  methods: [simclr, moco_v2]
  angles: {start: 0, stop: 360, step: 15}
  image_size: 32
  max_images: 240
  pretrain: {epochs: 2, batch_size: 32}
  controls: [frozen, rotated_negatives]

segmentation:
  datasets: [lung-sample, kvasir-sample]
  angles: {start: 0, stop: 360, step: 30}
  finetune: {epochs: 10}

hog:
  datasets: [lung-sample, kvasir-sample]

# A pilot, with a seed that is not used here, chose the rate and the permutations. The autoencoder
# needs longer than the others to leave chance, and has an arm in study/arms.yaml.
pretexts:
  datasets: [cifar10-sample, fashion-sample, mnist-sample]
  image_size: 32
  max_images: 1000
  epochs: 9
  batch_size: 32
  learning_rate: 0.01
  permutations: 6
  evaluation: {epochs: 40, batch_size: 32}

policies:
  datasets: [cifar10-sample, eurosat-sample, gtsrb-sample, lung-sample, fashion-sample, mnist-sample]
