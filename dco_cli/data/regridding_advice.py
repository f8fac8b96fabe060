"""What to tell the owner of a file whose grid cannot be placed. The tests run the `cdo` commands."""

UNSTRUCTURED = "Add them first, for example with `cdo -f nc setgrid,GRID IN OUT`, where GRID is the model's grid file."
REDUCED_GAUSSIAN = "Give dco the GRIB file itself, or make it regular with `cdo setgridtype,regular IN OUT`."
SPECTRAL = "Transform it first, for example with `cdo sp2gp IN OUT`."
NO_KNOWN_COMMAND = "Regrid it to latitude and longitude first, or ask its provider for such a grid."
