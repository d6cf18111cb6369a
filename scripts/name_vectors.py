"""Write the default models' vectors for the shipped names. Run it after changing the catalogue or the word list."""

from group3d import Config
from group3d.models.loading import Runtime
from group3d.models.name_vectors import shipped_file, write_vectors
from group3d.models.owl import Owl
from group3d.models.siglip import Siglip
from group3d.vocabulary.catalogue import BACKGROUND, CATALOGUE
from group3d.vocabulary.words import CONCEPTS

config = Config(precision="fp32")
names = sorted({*CATALOGUE, *BACKGROUND, *CONCEPTS})
for kind, name in ((Owl, config.choice("segmenter")), (Siglip, config.choice("appearance_model"))):
    vectors = kind(name, Runtime.of(config)).encode_names(names)
    write_vectors(shipped_file(name), dict(zip(names, vectors, strict=True)))
