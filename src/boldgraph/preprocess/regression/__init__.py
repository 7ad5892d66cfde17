"""Linear models of ROI time series: nuisance regressors and the first-level GLM."""
