# The defaults of each `species`. Each entry is a config layer, under the preset and the user's settings.
human:
  smoothing: {fwhm: 6}
  registration: {warp: full}
  quality: {head_radius: 50, spike: 0.5, max_mean_fd: 0.55}
rat:
  smoothing: {fwhm: 0.6}
  registration: {warp: stiff}
  quality: {head_radius: 7, spike: 0.1, max_mean_fd: 0.1}
mouse:
  smoothing: {fwhm: 0.4}
  registration: {warp: none}
  quality: {head_radius: 5, spike: 0.075, max_mean_fd: 0.075}
