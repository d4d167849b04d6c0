"""One settings model for each stage. They feed Python calls, flags, `settings.toml` and the forms."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from napari_mcmr.errors import InputError

FORMAT_VERSION = 1
"""Version of the result folder's layout, stored in `settings.toml`."""

Kind = Literal["tse", "cine"]


class Stage(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _choices_ignore_case(cls, value: Any, field: Any) -> Any:
        is_choice = "Literal" in str(cls.model_fields[field.field_name].annotation)
        return value.strip().lower() if is_choice and isinstance(value, str) else value


class ReadSettings(Stage):
    """What a file does not say about itself."""

    kind: Kind | None = Field(None, title="Kind", description="The kind of scan, if it is detected wrongly.")
    turbo_factor: int | None = Field(
        None, ge=1, le=1024, title="Turbo factor", description="Lines in a shot, where a file has no times."
    )
    ordering: Literal["interleaved", "sequential"] = Field(
        "interleaved",
        title="Ordering",
        description="Where a file has no order: of n shots, each takes every n-th line, or a block of lines.",
    )
    shot_table: str | None = Field(
        None, title="Shot table", description="A CSV file with columns line and shot, if a file has no order."
    )
    gating: Literal["retrospective", "prospective", "real-time"] | None = Field(
        None, title="Gating", description="How a cine was gated. Only a retrospective one wraps round."
    )
    axes: str | None = Field(
        None, title="Axes", description="Axes of an array file in order, such as slice,coil,read,phase."
    )
    mask: str | None = Field(None, title="Mask", description="A file with the sampling mask of an array file.")


class CoilSettings(Stage):
    virtual_coils: int = Field(
        12, ge=1, le=32, title="Virtual coils", description="Number of coils kept after compression."
    )


class MotionSettings(Stage):
    method: Literal["joint", "sense", "unrolled"] = Field(
        "joint",
        title="Method",
        description="joint fits motion and image together; sense has no motion model; "
        "unrolled is the cine method of Pan et al.",
    )
    reject: bool = Field(
        True, title="Reject bad shots", description="TSE: weigh down shots that no in-plane pose explains."
    )


class FilterSettings(Stage):
    median: int = Field(
        1, ge=1, le=15, title="Median (shots)", description="TSE: width of a median filter on the motion."
    )
    flatten: float = Field(
        0.0,
        ge=0,
        le=5,
        title="Total variation (°, mm)",
        description="TSE: weight of total-variation denoising of the motion, after the median filter.",
    )


class FlowSettings(Stage):
    flow: Literal["classical", "none"] = Field(
        "classical", title="Flow", description="Cine: the flow estimator. none shows what motion alone earns."
    )
    smoothness: float = Field(
        3.0, ge=1, le=12, title="Flow smoothness (px)", description="Cine: width of the flow's window."
    )
    rounds: int = Field(
        4, ge=1, le=30, title="Rounds", description="Cine: most rounds of estimating flow and solving."
    )
    window: int = Field(
        4,
        ge=0,
        le=1000,
        title="Window (frames)",
        description="unrolled: frames on each side whose samples a frame uses. 0 takes all N × N pairs.",
    )
    excluded_frames: tuple[int, ...] = Field(
        (), title="Excluded frames", description="Cine: frames whose samples are left out, counted from 0."
    )


class ImageSettings(Stage):
    regulariser: Literal["tv", "tikhonov"] = Field(
        "tv", title="Regulariser", description="TSE: total variation keeps edges; tikhonov leaves all noise."
    )
    strength: float = Field(
        1.0,
        ge=1e-3,
        le=1e3,
        title="λ (× default)",
        description="Regularisation λ, as a multiple of the value that the noise level sets.",
    )
    iterations: int = Field(
        8, ge=1, le=500, title="Iterations", description="Conjugate-gradient iterations in each solve."
    )


class Settings(Stage):
    """The settings of all stages. Their names are unique, so `replace` needs no stage."""

    read: ReadSettings = ReadSettings()
    coils: CoilSettings = CoilSettings()
    motion: MotionSettings = MotionSettings()
    filter: FilterSettings = FilterSettings()
    cine: FlowSettings = FlowSettings()
    image: ImageSettings = ImageSettings()

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed, such as `replace(method="sense", strength=2)`."""
        stages = self.model_dump()
        homes = {name: stage for stage in stages.values() for name in stage}
        for name, value in changes.items():
            if name not in homes:
                guess = difflib.get_close_matches(name, homes, 1)
                hint = f"; did you mean {guess[0]!r}?" if guess else "."
                raise InputError(f"There is no setting {name!r}{hint}")
            homes[name][name] = value
        try:
            return self.model_validate(stages)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].replace("Input", "it", 1)
            raise InputError(f"{first['loc'][1]} cannot be {first['input']!r}: {reason}.") from None

    def to_toml(self) -> str:
        return tomli_w.dumps({"format_version": FORMAT_VERSION} | self.model_dump(exclude_none=True))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a TOML file. Missing settings keep their defaults, and the section headers are optional."""
        path = Path(path)
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"The settings file {path.name} cannot be read: {error}.") from None
        version = document.pop("format_version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise InputError(f"{path.name} has format version {version}, which needs a newer napari-mcmr.")
        changes: dict[str, Any] = {}
        for key, entry in document.items():
            for name, value in entry.items() if isinstance(entry, dict) else [(key, entry)]:
                name = name.lower().replace("-", "_")
                if changes.setdefault(name, value) != value:
                    raise InputError(f"{path.name} gives {name} two different values.")
        try:
            return cls().replace(**changes)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None
