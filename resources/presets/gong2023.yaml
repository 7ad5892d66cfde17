# Gong et al., "Addictive brain-network identification by spatial attention recurrent network with feature
# selection" (doi 10.1186/s40708-022-00182-4). docs/methods/classification.md lists what the paper leaves open.
analyses: [classification]

design:
  covariates: [] # the paper adjusts for nothing

windows:
  count: 4
  length: null
  step: null

classification:
  # The model as published, beside the ablation (encoder by selector) and the paper's two comparisons.
  models: [ensemble, sarn_bfs_paper, sarn_bfs, sarn, gat_bfs, gat, gcn, dgi, logistic, tangent]
  folds: 4
  repeats: 10
  single_windows: true
