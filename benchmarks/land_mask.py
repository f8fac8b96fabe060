"""Write the mask that maps draw their coastlines from (`pip install global-land-mask`).

python benchmarks/land_mask.py dco_cli/assets/land.png

The image has 8 pixels a degree, from 90 N and 180 W. Its source is NOAA's GLOBE elevation model.
"""

import sys

import numpy as np
from global_land_mask import globe
from PIL import Image

lat_deg = 90 - (np.arange(180 * 8) + 0.5) / 8
lon_deg = (np.arange(360 * 8) + 0.5) / 8 - 180
Image.fromarray(globe.is_land(*np.meshgrid(lat_deg, lon_deg, indexing="ij"))).save(sys.argv[1], optimize=True)
