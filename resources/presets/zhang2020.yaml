# Zhang et al., "Detecting abnormal connectivity in schizophrenia via a joint directed acyclic graph
# estimation model" (arXiv 2010.13029). docs/methods/dag.md lists what the paper leaves open.
analyses: [dag]

design:
  covariates: [] # the paper adjusts for nothing

smoothing:
  fwhm: 10

# The stimulus, its time derivative and an intercept.
glm:
  derivative: true
  high_pass: 0
  motion: false

dag:
  score: least_squares
  solver: order # the paper's objective; `lagrangian` is the paper's own, far slower, route to it
  penalties: cv
  screen: 0.05
  global_signal: keep
  skew: false
  undirected: tested
