# Every setting, with its default. Your own file (--configfile my.yaml) overrides these key by
# key: mappings merge, lists are replaced. Paths are relative to the working directory.

name: default          # outputs go to results/<name>/
seeds: [0, 1, 2]       # a seed sets the split, the heads' start and the batch order
device: auto           # auto, cpu or cuda
jobs_per_gpu: 1        # small models leave room for several
data_dir: resources    # downloads, weights and prepared arrays; shared by all studies
shard_size: auto       # points per job; auto keeps the cores busy, with at most 300 a job
figure_style: null     # a matplotlib style file, for your own fonts and sizes

# Your own sources, beside the built-in names. See docs/data.md.
#   scans: {images: path/to/images, masks: path/to/masks}
datasets: {}

# Public data sets that you have unpacked already, to be read where they are.
#   cifar10: /data/cifar-10-batches-py
copies: {}

# Your own starting weights, as .pth or .safetensors. Use the name as an encoder.
#   lab: {architecture: resnet18, file: lab.pth}
weights: {}

rotation:
  interpolation: bilinear    # or nearest
  fill: 0                    # grey level of the uncovered corners, 0 (black) to 255; or reflect

# The optimiser of each method of pretraining. These values suit runs of tens to hundreds of steps.
simclr:
  optimizer: adamw           # or sgd; or lars, whose learning rate is per 256 images of batch
  learning_rate: auto        # the peak of a cosine; auto suits it to the optimiser and the encoder
  warmup: 0                  # share of the steps
  weight_decay: 1.0e-6       # not on norms or biases
  temperature: 0.2
moco_v2:
  optimizer: adamw
  learning_rate: auto
  warmup: 0
  weight_decay: 1.0e-4
  temperature: 0.2
  momentum: 0.9              # of the key encoder
  queue: 65536               # capped at the number of training images
byol:
  optimizer: adamw
  learning_rate: auto
  warmup: 0
  weight_decay: 1.0e-6
  momentum: 0.9              # of the target encoder
vicreg:
  optimizer: adamw
  learning_rate: auto
  warmup: 0
  weight_decay: 1.0e-6
  invariance: 25             # the weights of its loss's three terms
  variance: 25
  covariance: 1

signatures:
  datasets: [digits, photos]    # [] turns the experiment off
  encoders: [resnet18]          # any timm model; name.tag picks weights, name.random has none
  methods: [simclr, moco_v2]    # also byol and vicreg
  angles: {start: 0, stop: 360, step: 15}    # stop excluded; or a list of such and of angles
  image_size: 32                # 32 to 512 px
  max_images: 640               # null: all
  pretrain:
    epochs: 3
    batch_size: 64
    precision: auto             # bfloat16 where the device has it and it pays; or name either that
                                # or float32
    batch_norm: auto            # frozen keeps the encoder's statistics, batch estimates new ones;
                                # auto is frozen with adamw, and batch with sgd or lars
  probe:
    epochs: 20
    batch_size: 64
    learning_rate: 0.015
  controls: [frozen, rotated_negatives, second_only, disc]
  more_controls: {}             # for some encoders only, as in {resnet18: [disc]}

# Does pretraining help your task, and with how much rotation? `rotsig advise` runs this.
policies:
  datasets: []                  # need class labels or masks
  encoders: [resnet18]
  methods: [simclr]
  rotations: [none, 15, 45, quarter_turns, 180]    # a number is plus or minus that; none always runs
  augment:
    crop: 0.4                   # the least share of an image's area that a view shows
    jitter: 0.3                 # of brightness and contrast
    flip: false                 # left to right
  image_size: 32
  max_images: 3000              # without a declared split, 30% train and the rest test
  pretrain: {epochs: auto, batch_size: 64, precision: auto, batch_norm: auto}    # auto: 80 steps
  finetune: {steps: 150, batch_size: 16, learning_rate: 1.0e-3, encoder_learning_rate: 3.0e-4}

segmentation:
  datasets: [generated-blobs]   # need masks
  encoders: [resnet18]
  angles: {start: 0, stop: 360, step: 30}
  image_size: 64
  max_images: 240
  pretrain: {epochs: 3, batch_size: 32, precision: auto, batch_norm: auto}    # MoCo v2
  finetune:
    epochs: 15
    patience: 5                 # epochs without a lower validation loss before stopping
    batch_size: 16
    learning_rate: 1.0e-3       # Adam, for the decoder
    encoder_learning_rate: 3.0e-4
  saliency:
    samples: 16
    noise: 0.15                 # standard deviation, as a share of black to white
    blur: 0.04                  # standard deviation, as a share of the image's side

hog:
  datasets: [generated-blobs]
  angles: {start: 0, stop: 360, step: 15}
  image_size: 256               # cut into 4 x 4 cells
  max_images: 640               # at most 5,000

# Off until it is given data sets: at the paper's values, below, it needs a GPU.
pretexts:
  datasets: []                  # need class labels
  tasks: [rotation, jigsaw, instance, autoencoder, supervised, random]
  image_size: 64                # or 32 for short runs
  max_images: 5000
  epochs: 120                   # the rate falls tenfold after 2/3 and after 5/6 of them
  batch_size: 512
  learning_rate: 0.1
  precision: auto
  permutations: 2000            # of the jigsaw's tiles; a short run learns only a few
  evaluation: {epochs: 120, batch_size: 512, learning_rate: 0.1}    # the linear classifier
  variants:                     # ablations, each with the data sets to run it on
    no_earlier_stopping: []
    no_flips: []
    weight_decay: []
  transfer: []                  # data sets whose trunks are also probed on all the others
