"""Write the default appearance model's vectors for the shipped names. Run it after changing the catalogue."""

import json

import numpy as np
from safetensors.numpy import save_file

from group3d import Config
from group3d.models.loading import Runtime
from group3d.models.siglip import SHIPPED_VECTORS, Siglip
from group3d.vocabulary.catalogue import BACKGROUND, CATALOGUE

config = Config(precision="fp32")
model = Siglip(config.choice("appearance_model"), Runtime.of(config))
names = sorted({*CATALOGUE, *BACKGROUND})
vectors = model.embed_names(names).astype(np.float16)
save_file({"vectors": vectors}, SHIPPED_VECTORS, {"model": model.name, "names": json.dumps(names)})
SHIPPED_VECTORS.chmod(0o644)
