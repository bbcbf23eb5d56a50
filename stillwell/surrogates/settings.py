"""The size of an evolution."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stillwell.core.documents import Strict


class Evolution(Strict):
    population: int = Field(default=1000, ge=2, le=10_000_000)
    selection: int = Field(default=250, ge=2, le=100_000)
    seeds: int = Field(default=1, ge=1, le=16)
    generations: int = Field(default=30, ge=0, le=10_000)
    components: int = Field(default=16, ge=1, le=64)
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @model_validator(mode="after")
    def _selects_from_the_population(self) -> Self:
        if self.selection > self.population:
            raise ValueError(f"a selection of {self.selection} needs at least that `population`")
        return self


PAPER_SCALE = Evolution(population=200_000, selection=10_000, seeds=5)
