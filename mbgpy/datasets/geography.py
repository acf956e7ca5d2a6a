"""The coast, districts and place names of a fictional country. Lengths are in cells."""

import itertools
import math

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

SHAPES = ("round", "long", "archipelago")

_ONSETS = ("B", "D", "F", "H", "K", "L", "M", "N", "P", "R", "S", "T", "V", "Z")
_MIDDLES = ("al", "an", "ar", "el", "em", "ev", "il", "ir", "ol", "om", "or", "ul", "un", "esh")
_ENDINGS = ("ava", "eni", "ika", "olo", "umi", "ara", "esa", "ovi", "ane", "uru", "eth", "oa")


def draw_outline(rng: np.random.Generator, shape: str, area: float) -> shapely.Geometry:
    """Land of this area, centred on the origin."""
    if shape == "archipelago":
        # Places along an arc, far enough apart that the islands never touch.
        places = [(-4.4, -1.5), (-2.4, 0.4), (0.3, 0.9), (2.9, 0.3), (4.5, -1.4), (0.4, -1.9)]
        radii = [0.55, 0.8, 1.0, 0.7, 0.45, 0.5]
        rings = [_draw_island(rng) * radius + place for place, radius in zip(places, radii, strict=True)]
    elif shape == "long":
        x, y = _draw_island(rng).T
        rings = [np.column_stack([9 * x, y + 1.5 * np.sin(2.5 * x + rng.uniform(0, 2 * np.pi))])]
    else:
        rings = [_draw_island(rng) * (1.1, 1.0)]
    land = shapely.union_all([shapely.Polygon(ring).buffer(0) for ring in rings])
    centre, scale = np.reshape(land.bounds, (2, 2)).mean(axis=0), math.sqrt(area / land.area)
    return shapely.transform(land, lambda points: (points - centre) * scale)


def draw_districts(
    rng: np.random.Generator, land: shapely.Geometry, districts: int, regions: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """The districts' codes and names, with their regions', and polygons that tile the land."""
    seeds = _settle_centres(_scatter(rng, land, 12 * districts + 200), districts, steps=3)
    capitals = _settle_centres(seeds, regions, steps=10)
    region = KDTree(capitals[np.argsort(-capitals[:, 1])]).query(seeds)[1]
    order = np.lexsort((-seeds[:, 1], region))
    seeds, region = seeds[order], region[order]

    width = math.sqrt(land.area / districts)
    frame = land.envelope.buffer(width, join_style="mitre")
    tiles = np.array([frame])
    if districts > 1:
        diagram = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=frame, ordered=True)
        tiles = shapely.segmentize(shapely.intersection(shapely.get_parts(diagram), frame), width / 14)
        tiles = _meander(rng, tiles, seeds, width)
    shapely.prepare(land)
    coastal = ~shapely.contains(land, tiles)
    tiles[coastal] = shapely.intersection(tiles[coastal], land)

    names = _invent_names(rng, districts + regions)
    columns = {
        "district_code": np.arange(1, districts + 1),
        "district": names[regions:],
        "region_code": region + 1,
        "region": names[region],
    }
    return pd.DataFrame(columns), tiles


def _draw_island(rng: np.random.Generator) -> np.ndarray:
    """A ring whose radius is about 1, with bays and capes of every size."""
    angle = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    waves = np.arange(2, 70)[:, None]
    phases = rng.uniform(0, 2 * np.pi, waves.shape)
    radius = np.exp((0.3 * waves**-1.35 * np.cos(waves * angle + phases)).sum(axis=0))
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _scatter(rng: np.random.Generator, land: shapely.Geometry, count: int) -> np.ndarray:
    """About `count` points, uniform over the land."""
    points = rng.uniform(land.bounds[:2], land.bounds[2:], (int(count * land.envelope.area / land.area), 2))
    return points[shapely.contains_xy(land, *points.T)]


def _settle_centres(points: np.ndarray, count: int, steps: int) -> np.ndarray:
    """Evenly spread centres by k-means, each one a different point so that none is at sea."""
    centres, tree = points[:count], KDTree(points)
    for _ in range(steps):
        group = KDTree(centres).query(points)[1]
        means = pd.DataFrame(points).groupby(group).mean().to_numpy()
        nearest = tree.query(means)[1]
        # A centre whose nearest point lies in another group stays, so that no two coincide.
        centres = np.where((group[nearest] == np.arange(count))[:, None], points[nearest], centres)
    return centres


def _meander(rng: np.random.Generator, tiles: np.ndarray, seeds: np.ndarray, width: float) -> np.ndarray:
    """Bend straight borders by a warp too gentle to fold them, which leaves each seed in its tile."""
    frequency = np.geomspace(3, 22, 10) / width
    direction, phase = rng.uniform(0, 2 * np.pi, (2, len(frequency)))
    along = np.array([np.cos(direction), np.sin(direction)])
    across = np.array([-along[1], along[0]]) * 0.17 / frequency
    tree = KDTree(seeds)

    def warp(points: np.ndarray) -> np.ndarray:
        points = points.round(6)  # neighbours must bend the very same vertices
        freedom = np.minimum(tree.query(points)[0] / (0.3 * width), 1)[:, None]
        return points + freedom * (np.sin(points @ (along * frequency) + phase) @ across.T)

    return shapely.transform(tiles, warp)


def _invent_names(rng: np.random.Generator, count: int) -> np.ndarray:
    stock = rng.permutation(["".join(parts) for parts in itertools.product(_ONSETS, _MIDDLES, _ENDINGS)])
    laps = (divmod(index, len(stock)) for index in range(count))
    return np.array([f"{stock[index]} {lap + 1}" if lap else stock[index] for lap, index in laps])
