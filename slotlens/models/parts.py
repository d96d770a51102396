"""The sizes of a model's parts: the tables under a recipe's `[model]`. Defaults are the paper's."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from slotlens.models.backbone import BackboneSettings
from slotlens.models.decoders import DecoderSettings
from slotlens.models.encoders import EncoderSettings
from slotlens.models.feature_decoders import DinosaurSettings
from slotlens.models.slot_attention import SlotSettings
from slotlens.models.updates import GRU
from slotlens.settings import Settings


class SlotMlpSettings(Settings):
    grid: int = Field(default=16, gt=0, le=64)
    widths: list[PositiveInt] = Field(default=[512, 1024, 1024], min_length=1)
    decoder_layers: int = Field(default=2, gt=0, le=32)
    """SlotMLP uses this in place of `decoder.layers`."""


class BoQsaSettings(Settings):
    fade: float = Field(default=0.12, ge=0, le=1)
    """The share of the first task over which the queries' noise fades."""


class MonetSettings(Settings):
    latent: int = Field(default=16, ge=2, le=2048)
    unet_blocks: int = Field(default=4, gt=0, le=6)
    unet_channels: int = Field(default=16, gt=0, le=256)
    unet_patch: Literal[1, 2, 4, 8] = 1
    encoder_channels: int = Field(default=32, gt=0, le=512)
    background_sigma: PositiveFloat = 0.3
    sigma: PositiveFloat = 0.36
    beta: NonNegativeFloat = 0.5
    gamma: NonNegativeFloat = 0.5


class VaeSettings(Settings):
    channels: int = Field(default=64, gt=0, le=512)
    blocks: int = Field(default=2, gt=0, le=8)
    hidden: int = Field(default=512, gt=0, le=8192)
    sigma: PositiveFloat = 0.1
    decoder: DecoderSettings = DecoderSettings(kind="residual", channels=64, layers=2)


class DinosaurBackbone(BackboneSettings):
    name: str = "facebook/dino-vitb16"


class Parts(Settings):
    update: str = GRU
    update_settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The update rule of Slot Attention, and its own settings."""
    encoder: EncoderSettings = EncoderSettings()
    slots: SlotSettings = SlotSettings()
    decoder: DecoderSettings = DecoderSettings()
    slot_mlp: SlotMlpSettings = SlotMlpSettings()
    bo_qsa: BoQsaSettings = BoQsaSettings()
    monet: MonetSettings = MonetSettings()
    vae: VaeSettings = VaeSettings()
    backbone: DinosaurBackbone = DinosaurBackbone()
    dinosaur: DinosaurSettings = DinosaurSettings()

    @property
    def slot_mlp_decoder(self) -> DecoderSettings:
        return self.decoder.model_copy(update={"layers": self.slot_mlp.decoder_layers})
