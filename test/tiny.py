"""The real transformers classes with small random weights, saved as a user's model folders would be."""

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["a", "photo", "of", "chair", "table", "office", "lamp", ","]
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _tokenizer(**special):
    """BERT's ids for [CLS], [SEP] and the full stop, which Grounding DINO takes for granted."""
    ids = {"[PAD]": 0, "[UNK]": 100, "[CLS]": 101, "[SEP]": 102, ".": 1012} | {w: i for i, w in enumerate(WORDS, 1)}
    ids |= {token: i for i, token in enumerate(special.values(), 50)}
    ids |= {f"w{i}": i for i in range(1100) if i not in ids.values()}
    tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 102), ("[CLS]", 101))
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        unk_token="[UNK]",
        cls_token="[CLS]",
        sep_token="[SEP]",
        extra_special_tokens=special,
        model_input_names=["input_ids", "attention_mask"],
    )


def owl(kind):
    config = getattr(tf, f"{kind}Config")(
        text_config={**SMALL, "vocab_size": 1100, "bos_token_id": 101, "eos_token_id": 102},
        vision_config={**SMALL, "image_size": 96, "patch_size": 16},
        projection_dim=32,
        initializer_factor=0.1,
    )
    return getattr(tf, f"{kind}ForObjectDetection")(config), _tokenizer()


def appearance(kind):
    config = getattr(tf, f"{kind}Config")(
        text_config={**SMALL, "vocab_size": 1100, "bos_token_id": 101, "eos_token_id": 102, "pad_token_id": 0},
        vision_config={**SMALL, "image_size": 64, "patch_size": 16},
    )
    return getattr(tf, f"{kind}Model")(config), _tokenizer(), getattr(tf, f"{kind}ImageProcessor")()


def grounding_dino():
    config = tf.GroundingDinoConfig(
        backbone_config=tf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]),
        text_config=tf.BertConfig(**SMALL, vocab_size=1100),
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=12,
        max_text_len=16,
    )
    return tf.GroundingDinoForObjectDetection(config), _tokenizer()


def sam2():
    return (tf.Sam2Model(tf.Sam2Config()),)


def sam3():
    part = {"hidden_size": 32, "intermediate_size": 32, "num_layers": 1, "num_attention_heads": 2}
    backbone = {**SMALL, "image_size": 112, "patch_size": 14, "window_size": 4, "global_attn_indexes": [0]}
    config = tf.Sam3Config(
        vision_config={"backbone_config": tf.Sam3ViTConfig(**backbone), "fpn_hidden_size": 32},
        text_config={
            **SMALL,
            "vocab_size": 1100,
            "max_position_embeddings": 32,
            "bos_token_id": 101,
            "eos_token_id": 102,
        },
        geometry_encoder_config=part,
        detr_encoder_config=part,
        detr_decoder_config={**part, "num_queries": 4},
        mask_decoder_config={"hidden_size": 32, "num_attention_heads": 2},
        initializer_range=0.2,
    )
    return tf.Sam3Model(config), _tokenizer()


def qwen3_vl():
    roles = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    roles |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
    rope = {"rope_type": "default", "mrope_section": [4, 2, 2], "rope_theta": 10000.0}
    config = tf.Qwen3VLConfig(
        text_config={**SMALL, "vocab_size": 1100, "num_key_value_heads": 2, "head_dim": 16, "rope_parameters": rope},
        vision_config={
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 32,
            "deepstack_visual_indexes": [0],
        },
        **{f"{role}_id": index for index, role in enumerate(roles, 50)},
    )
    template = (
        "{% for part in messages[0].content %}"
        "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}{% endfor %}"
    )
    images = tf.Qwen2VLImageProcessor(patch_size=16)
    processor = tf.Qwen3VLProcessor(images, _tokenizer(**roles), tf.Qwen3VLVideoProcessor(), chat_template=template)
    return tf.Qwen3VLForConditionalGeneration(config), processor


def save(folder, build, *arguments):
    torch.manual_seed(0)
    for part in build(*arguments):
        part.save_pretrained(folder)
    return str(folder)
