# Paper A at full size: 16 x 8 x 2 cells at 3,600 angles, the 3 x 3 segmentation grid, and HoG.
# 'chosen' marks what the paper does not state. Price it first: rotsig estimate --configfile ...
name: paper
seeds: [0]                      # chosen; noise estimates need two or more
shard_size: 300

rotation: {interpolation: bilinear, fill: 0}    # chosen

# The paper uses each method's published defaults, which train with batch statistics.
simclr: {optimizer: lars, learning_rate: 0.3, warmup: 0.1, weight_decay: 1.0e-6, temperature: 0.1}
moco_v2:
  {optimizer: sgd, learning_rate: 0.03, warmup: 0, weight_decay: 1.0e-4, temperature: 0.2,
   momentum: 0.999, queue: 65536}

signatures:
  datasets:
    [cifar10, mnist, fashion-mnist, tiny-imagenet, brats, lung-mask, kvasir-seg, stanford-dogs,
     inaturalist, plantvillage, chestxray14, svhn, eurosat, caltech101, flowers102, food101]
  encoders:
    [resnet18, convnext_tiny, vit_base_patch16_224, efficientnet_b0, regnety_004,
     wide_resnet50_2, mobilenetv2_100, swin_tiny_patch4_window7_224]
  methods: [simclr, moco_v2]
  angles: {start: 0, stop: 360, step: 0.1}
  image_size: 224               # chosen
  max_images: 5000              # chosen
  pretrain: {epochs: 10, batch_size: 128, precision: bfloat16, batch_norm: batch}    # chosen
  probe: {epochs: 20, batch_size: 64, learning_rate: 0.015}
  controls: []                  # the paper has none

segmentation:
  datasets: [brats, kvasir-seg, lung-mask]
  encoders: [convnext_tiny, vit_base_patch16_224, resnet50]
  angles: {start: 0, stop: 361, step: 1}
  image_size: 224               # chosen
  max_images: 1000              # chosen
  pretrain: {epochs: 10, batch_size: 128, precision: bfloat16, batch_norm: batch}    # chosen
  finetune:                     # chosen
    {epochs: 50, patience: 5, batch_size: 16, learning_rate: 1.0e-3, encoder_learning_rate: 3.0e-4}
  saliency: {samples: 16, noise: 0.15, blur: 0.04}    # chosen

hog:
  datasets: [brats, kvasir-seg, lung-mask]
  angles: {start: 0, stop: 361, step: 1}
  image_size: 256               # chosen; it gives the paper's 64 px cells
  max_images: 1000              # chosen
