"""What to tell the owner of a file that is not on a latitude-longitude grid. The tests run the `cdo` commands."""


def _remapping(operators: str) -> str:
    """Without the box, the points outside a regional grid would be missing values."""
    command = f"cdo sellonlatbox,WEST,EAST,SOUTH,NORTH {operators} IN OUT"
    return f"Regrid it first, for example with `{command}`, where the box lies inside its domain."


_BILINEAR = _remapping("-remapbil,global_0.25")
_COORDINATES = "cdo needs each field's `coordinates` attribute to name its longitude and latitude, and no more."

CURVILINEAR = f"{_BILINEAR} {_COORDINATES}"
PROJECTED = f"{_BILINEAR} Winds along the grid's axes must be turned to east and north before that."
ROTATED = f"{_BILINEAR} If winds follow the grid's axes, put `-rotuvb,U,V` before IN, with cdo's names for them."
SCATTERED = f"{_remapping('-remapdis,global_0.25')} {_COORDINATES}"
UNSTRUCTURED = f"{_remapping('-remapdis,global_0.25 -setgrid,GRID')} GRID is the model's grid file."
REDUCED_GAUSSIAN = "Make it regular first, for example with `cdo setgridtype,regular IN OUT`."
SPECTRAL = "Transform it first, for example with `cdo sp2gp IN OUT`."
NO_KNOWN_COMMAND = "Regrid it to latitude and longitude first, or ask its provider for such a grid."
