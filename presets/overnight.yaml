# Paper A's whole signature grid, on small images and with the short-run recipes of config.yaml.
name: overnight
seeds: [0]
shard_size: 300

signatures:
  datasets:
    [cifar10, mnist, fashion-mnist, tiny-imagenet, brats, lung-mask, kvasir-seg, stanford-dogs,
     inaturalist, plantvillage, chestxray14, svhn, eurosat, caltech101, flowers102, food101]
  encoders:
    [resnet18, convnext_tiny, vit_base_patch16_224, efficientnet_b0, regnety_004,
     wide_resnet50_2, mobilenetv2_100, swin_tiny_patch4_window7_224]
  methods: [simclr, moco_v2]
  angles: {start: 0, stop: 360, step: 0.1}
  image_size: 64
  max_images: 1024
  pretrain: {epochs: 5, batch_size: 64, precision: bfloat16}
  controls: []

segmentation: {datasets: []}
hog: {datasets: []}
