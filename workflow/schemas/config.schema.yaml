# Generated from src/boldgraph/config/models.py by `python -m boldgraph.config.schema`.
$schema: https://json-schema.org/draft/2020-12/schema
$defs:
  AtlasConfig:
    additionalProperties: false
    properties:
      name:
        anyOf:
        - {minLength: 1, type: string}
        - {type: 'null'}
      image:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      labels:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      networks:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
    title: AtlasConfig
    type: object
  ClassificationConfig:
    additionalProperties: false
    properties:
      models:
        items:
          enum: [ensemble, sarn_bfs, logistic, tangent, sarn, gat_bfs, gat, gcn, dgi, gated_linear, sarn_bfs_paper]
          type: string
        minItems: 1
        type: array
        uniqueItems: true
      folds: {maximum: 1000, minimum: 2, type: integer}
      repeats: {maximum: 1000, minimum: 1, type: integer}
      permutations: {maximum: 100000, minimum: 0, type: integer}
      epochs:
        anyOf:
        - {minimum: 1, type: integer}
        - {type: 'null'}
      covariates:
        items: {minLength: 1, type: string}
        type: array
      harmonise: {type: boolean}
      leave_one_site_out: {type: boolean}
      single_windows: {type: boolean}
      device:
        enum: [auto, cpu, cuda]
        type: string
    title: ClassificationConfig
    type: object
  DagConfig:
    additionalProperties: false
    properties:
      score:
        enum: [bic, least_squares]
        type: string
      solver:
        enum: [order, lagrangian]
        type: string
      penalties:
        anyOf:
        - enum: [fixed, cv]
          type: string
        - items: {minimum: 0, type: number}
          maxItems: 2
          minItems: 2
          type: array
        description: fixed, cv or two numbers, [within a group, across groups]
      threshold:
        anyOf:
        - {minimum: 0, type: number}
        - {type: 'null'}
      rows:
        enum: [auto, betas, series]
        type: string
      subsamples: {maximum: 100000, minimum: 0, type: integer}
      permutations: {maximum: 100000, minimum: 0, type: integer}
      priors:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      covariates:
        items: {minLength: 1, type: string}
        type: array
      global_signal:
        anyOf:
        - enum: [auto, remove, keep]
          type: string
        - {minimum: 0, type: integer}
        description: auto, remove, keep or a number of components
      screen:
        anyOf:
        - {exclusiveMinimum: 0, maximum: 1, type: number}
        - {type: 'null'}
      skew: {type: boolean}
      undirected:
        anyOf:
        - {type: boolean}
        - {const: tested, type: string}
        description: true, false or tested
    title: DagConfig
    type: object
  DenoiseConfig:
    additionalProperties: false
    properties:
      strategy:
        anyOf:
        - {pattern: '^(none|detrend|motion6|motion24|tissue|acompcor|global|scrub)( ?\+ ?(none|detrend|motion6|motion24|tissue|acompcor|global|scrub))*$',
          type: string}
        - {type: 'null'}
        description: none, detrend, motion6, motion24, tissue, acompcor, global or scrub, or several joined by +
      band:
        anyOf:
        - items:
            anyOf:
            - {minimum: 0, type: number}
            - {type: 'null'}
          maxItems: 2
          minItems: 2
          type: array
        - items: {type: 'null'}
          maxItems: 0
          type: array
        - {type: 'null'}
        description: '[low, high] in Hz, as in [0.01, 0.1], or [] for no filter'
      censor:
        anyOf:
        - {minimum: 0, type: number}
        - {type: 'null'}
    title: DenoiseConfig
    type: object
  DesignConfig:
    additionalProperties: false
    properties:
      formula:
        anyOf:
        - {minLength: 1, type: string}
        - {type: 'null'}
      covariates:
        anyOf:
        - {const: auto, type: string}
        - items: {minLength: 1, type: string}
          type: array
          uniqueItems: true
        description: auto or a list of columns, as in [age, batch]
      subject:
        anyOf:
        - {minLength: 1, type: string}
        - {type: 'null'}
      cluster:
        anyOf:
        - {minLength: 1, type: string}
        - {type: 'null'}
      references:
        additionalProperties: {minLength: 1, type: string}
        description: 'each factor with a level, as in {acq: yellow}'
        type: object
    title: DesignConfig
    type: object
  GlmConfig:
    additionalProperties: false
    properties:
      contrast:
        anyOf:
        - {minLength: 1, type: string}
        - items: {minLength: 1, type: string}
          minItems: 1
          type: array
        - {type: 'null'}
        description: an expression over trial types, as in faces - houses, or a list of them
      high_pass: {minimum: 0, type: number}
      derivative: {type: boolean}
      motion: {type: boolean}
    title: GlmConfig
    type: object
  GroupsConfig:
    additionalProperties: false
    properties:
      table:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      column: {minLength: 1, type: string}
      control:
        anyOf:
        - {minLength: 1, type: string}
        - {type: 'null'}
      compare:
        items: {minLength: 1, type: string}
        type: array
    title: GroupsConfig
    type: object
  ImagesConfig:
    additionalProperties: false
    properties:
      bold: {type: boolean}
      contrast: {type: boolean}
    title: ImagesConfig
    type: object
  MatricesConfig:
    additionalProperties: false
    properties:
      scale:
        enum: [auto, r, z]
        type: string
    title: MatricesConfig
    type: object
  QualityConfig:
    additionalProperties: false
    properties:
      head_radius:
        anyOf:
        - {exclusiveMinimum: 0, type: number}
        - {type: 'null'}
      spike:
        anyOf:
        - {exclusiveMinimum: 0, type: number}
        - {type: 'null'}
      max_mean_fd:
        anyOf:
        - {exclusiveMinimum: 0, type: number}
        - {type: 'null'}
      min_degrees_of_freedom: {minimum: 0, type: number}
      min_coverage: {maximum: 1, minimum: 0, type: number}
      max_missing_regions: {maximum: 1, minimum: 0, type: number}
      include:
        items: {minLength: 1, type: string}
        type: array
      exclude:
        additionalProperties: {minLength: 1, type: string}
        description: 'each subject or scan with a reason, as in {sub-01: woke up}'
        type: object
    title: QualityConfig
    type: object
  RealignConfig:
    additionalProperties: false
    properties:
      non_steady:
        anyOf:
        - {minimum: 0, type: integer}
        - {const: auto, type: string}
        description: auto or a number of volumes
      slice_timing: {type: boolean}
      unwarp:
        anyOf:
        - {const: auto, type: string}
        - {type: boolean}
        description: auto, true or false
      distortion: {type: boolean}
    title: RealignConfig
    type: object
  RegistrationConfig:
    additionalProperties: false
    properties:
      anatomy: {type: boolean}
      warp:
        anyOf:
        - enum: [full, stiff, none]
          type: string
        - {type: 'null'}
    title: RegistrationConfig
    type: object
  SeriesConfig:
    additionalProperties: false
    properties:
      variable:
        anyOf:
        - {minLength: 1, type: string}
        - {type: 'null'}
    title: SeriesConfig
    type: object
  SmoothingConfig:
    additionalProperties: false
    properties:
      fwhm:
        anyOf:
        - {maximum: 30, minimum: 0, type: number}
        - {type: 'null'}
    title: SmoothingConfig
    type: object
  StatisticsConfig:
    additionalProperties: false
    properties:
      resamples: {maximum: 100000, minimum: 0, type: integer}
    title: StatisticsConfig
    type: object
  TemplateConfig:
    additionalProperties: false
    properties:
      image:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      mask:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      white_matter:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
      csf:
        anyOf:
        - {format: path, minLength: 1, type: string}
        - {type: 'null'}
    title: TemplateConfig
    type: object
  WindowsConfig:
    additionalProperties: false
    properties:
      count: {maximum: 1000, minimum: 1, type: integer}
      length:
        anyOf:
        - {minimum: 4, type: integer}
        - {type: 'null'}
      step:
        anyOf:
        - {minimum: 1, type: integer}
        - {type: 'null'}
    title: WindowsConfig
    type: object
additionalProperties: false
description: All settings of a run.
properties:
  input:
    anyOf:
    - {format: path, minLength: 1, type: string}
    - {type: 'null'}
  output: {format: path, minLength: 1, type: string}
  level:
    enum: [participant, group]
    type: string
  participants:
    items: {minLength: 1, type: string}
    type: array
  species:
    enum: [human, rat, mouse]
    type: string
  preset:
    anyOf:
    - {minLength: 1, type: string}
    - {type: 'null'}
  seed: {maximum: 4294967295, minimum: 0, type: integer}
  analyses:
    items:
      enum: [statistics, classification, dag]
      type: string
    type: array
    uniqueItems: true
  repetition_time:
    anyOf:
    - {maximum: 60, minimum: 0.02, type: number}
    - {type: 'null'}
    description: seconds, not milliseconds, from 0.02 to 60
  task:
    anyOf:
    - {minLength: 1, type: string}
    - {type: 'null'}
  space:
    anyOf:
    - {minLength: 1, type: string}
    - {type: 'null'}
  select:
    additionalProperties: {minLength: 1, type: string}
    description: 'BIDS entities with their labels, as in {ses: 1}'
    type: object
  series: {$ref: '#/$defs/SeriesConfig'}
  matrices: {$ref: '#/$defs/MatricesConfig'}
  groups: {$ref: '#/$defs/GroupsConfig'}
  design: {$ref: '#/$defs/DesignConfig'}
  atlas: {$ref: '#/$defs/AtlasConfig'}
  template: {$ref: '#/$defs/TemplateConfig'}
  realign: {$ref: '#/$defs/RealignConfig'}
  registration: {$ref: '#/$defs/RegistrationConfig'}
  smoothing: {$ref: '#/$defs/SmoothingConfig'}
  images: {$ref: '#/$defs/ImagesConfig'}
  denoise: {$ref: '#/$defs/DenoiseConfig'}
  glm: {$ref: '#/$defs/GlmConfig'}
  windows: {$ref: '#/$defs/WindowsConfig'}
  quality: {$ref: '#/$defs/QualityConfig'}
  statistics: {$ref: '#/$defs/StatisticsConfig'}
  classification: {$ref: '#/$defs/ClassificationConfig'}
  dag: {$ref: '#/$defs/DagConfig'}
title: Config
type: object
