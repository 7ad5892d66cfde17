"""ROI time series and confounds from a run."""
