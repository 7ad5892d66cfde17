# Every setting of boldgraph, with its default. Lengths are true millimetres, times are seconds.
# A null takes its value from the species (resources/species.yaml) or from the data.
# Relative paths start at the directory of the file that holds them.

input: null # the study; `boldgraph run` takes it from its first argument
output: results
level: group # `participant` stops after the per-scan steps
participants: [] # only these subjects; empty for all

species: human # human, rat or mouse
preset: null # gong2023 or zhang2020: a paper's published settings and experiments
seed: 0
analyses: [statistics, classification, dag] # [] stops after the per-scan steps
repetition_time: null # used where no sidecar gives it
task: null # the BIDS task to analyse, where the study has several
space: null # the template space to read, where preprocessed images come in several
select: {} # only scans with these BIDS entities, as in {ses: 1, acq: blue}

series:
  variable: null # in .mat files that hold several tables: a name, or a cell as in "{2}"

matrices:
  scale: auto # what connectivity matrices hold where their diagonal does not show it: r or z (Fisher's z)

groups:
  table: null # the participants table, if it is not in the input directory
  column: group
  control: null # found by its usual names: control, HC, sham, wild type
  compare: [] # only these groups; the classifier needs exactly two

design:
  # The tested terms, as in group * ses or age: columns of the participants, sessions or scans tables, or
  # BIDS entities. By default the groups, crossed with ses and acq where they vary within subjects.
  formula: null
  covariates: auto # site, age, sex and motion where known; or a list of columns, [] for none
  subject: null # the column that names the animal or person, where each id is a scan; found by name
  cluster: null # the column of litters, cages or families; found by name
  references: {} # a factor's reference level, as in {acq: yellow}; the groups' is groups.control

atlas:
  name: null # a published atlas (resources/atlases.yaml), downloaded once into a cache
  image: null # or your own label image, in the template's space
  labels: null # and its table: TSV, CSV, ITK-SNAP or plain text
  networks: null # a table of region and network; by default from the label table or Schaefer's names

template:
  image: null # humans: nilearn's bundled MNI152
  mask: null # its brain; by default found from the image, which must then be brain only
  white_matter: null # tissue maps, for the strategies that regress tissue signals
  csf: null

realign:
  non_steady: auto # volumes to drop at the start, or auto to detect them
  slice_timing: true # where the sidecar has SliceTiming
  unwarp: auto # motion by susceptibility: auto applies it where the data show it; or true, false
  distortion: true # where there is a field map or a reversed phase-encoding pair

registration:
  anatomy: true # false registers the mean functional image straight to the template
  warp: null # full, stiff or none

smoothing:
  fwhm: null

images:
  bold: false # also write each run in template space
  contrast: false # also write voxelwise contrast images

denoise:
  # none, detrend, motion6, motion24, tissue, acompcor, global or scrub.
  # By default motion6 for images; for ROI time series, global if they come with confounds, else detrend.
  strategy: null
  band: null # [low, high] in Hz, in place of the strategy's; [] switches the filter off
  censor: null # drop volumes whose framewise displacement exceeds this, in place of the strategy's

glm:
  contrast: null # an expression over trial types, or a list; with events, all stimuli against rest
  high_pass: 128 # the longest period kept; 0 leaves the intercept alone
  derivative: true
  motion: true

windows:
  count: 4 # equal parts
  length: null # or sliding windows of this many volumes,
  step: null # this many volumes apart

quality:
  head_radius: null # turns rotations into framewise displacement
  spike: null # the framewise displacement above which `scrub` censors a volume
  max_mean_fd: null
  min_degrees_of_freedom: 10
  min_coverage: 0.5 # the fraction of a region that the scan must cover
  max_missing_regions: 0.25 # the fraction of the study's regions that a scan may lack
  include: [] # subjects or scans to keep although a check failed
  exclude: {} # subject or scan: your reason

statistics:
  resamples: 9999 # 0 gives estimates without tests

classification:
  # Also: sarn, gat_bfs, gat, gcn, dgi, gated_linear, sarn_bfs_paper.
  models: [ensemble, sarn_bfs, logistic, tangent]
  folds: 4
  repeats: 10
  permutations: 99 # 0 switches the test off
  epochs: null # each model's own by default
  covariates: [] # columns of the participants table to remove, inside each fold
  harmonise: false # remove site differences, inside each fold
  leave_one_site_out: false # also test on each site with models that never saw it
  single_windows: false # also classify each window alone
  device: auto # auto, cpu or cuda

dag:
  score: bic # or least_squares, the paper's
  solver: order # or lagrangian, the paper's, for least_squares
  penalties: fixed # or cv, or [within a group, across groups]
  threshold: null # smaller weights are no edges: by default 0.1 for least_squares, and 0 for bic
  rows: auto # subjects' betas where a contrast exists, else time points; or betas, series
  subsamples: 200 # 0 switches them off
  permutations: 1000 # 0 switches the tests off
  priors: null # a table of source, target and kind: required, forbidden or direction
  covariates: [] # columns of the participants table to remove; site may be one
  global_signal: auto # auto removes shared signal where it is present; or remove, keep, a number of components
  screen: null # contrast images: keep the voxels whose group t-test has a p-value under this
  skew: true # orient the edges of time series by their skew
  undirected: true # also fit the group graphical lasso; `tested` refits it in every permutation
