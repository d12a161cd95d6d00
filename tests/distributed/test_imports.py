import subprocess
import sys


def test_strategies_need_no_geospatial_library():
    """Models are also fitted on machines that have only torch, numpy and pydantic."""
    absent = ["rasterio", "pyogrio", "shapely", "pyproj", "cv2", "scipy", "yaml", "dask", "psutil", "affine"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import mapgen.distributed.strategy"
    subprocess.run([sys.executable, "-c", code], check=True)
