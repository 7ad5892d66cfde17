# The human atlases that `atlas.name` can download, each through a fetcher of nilearn.datasets.
# A mirror is an archive with the image and its XML table; these are the ones that nilearn 0.14.1 uses.
aal: # 116 regions; Tzourio-Mazoyer et al. 2002
  fetcher: fetch_atlas_aal
  options: {version: SPM12}
  space: MNIColin27
  mirror: {url: "https://osf.io/s94qg/download", files: [aal/atlas/AAL.nii, aal/atlas/AAL.xml]}
aal3: # Rolls et al. 2020
  fetcher: fetch_atlas_aal
  options: {version: 3v2}
  space: MNIColin27
  mirror: {url: "https://osf.io/6jngh/download", files: [AAL3/AAL3v1.nii, AAL3/AAL3v1.xml]}
# Cortical parcels in seven networks; Schaefer et al. 2018.
schaefer100: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 100, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer200: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 200, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer300: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 300, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer400: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 400, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer500: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 500, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer600: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 600, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer700: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 700, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer800: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 800, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer900: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 900, resolution_mm: 2}, space: MNI152NLin6Asym}
schaefer1000: {fetcher: fetch_atlas_schaefer_2018, options: {n_rois: 1000, resolution_mm: 2}, space: MNI152NLin6Asym}
