"""Registration of whole-head scans to a brain template, without skull stripping or bias correction.

Lengths are in units u, a sixtieth of the cube root of the template's brain volume (2 mm for a human, 0.22 mm
for a rat), so the same parameters apply to every species. A pyramid level is a grid spacing in u, and a cell
is one step of that grid. Every transform maps world coordinates in the reference to those in the moving
image.
"""
