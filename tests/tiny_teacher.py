"""A tiny encoder that is made here, so that nothing is downloaded."""

from samples import WORDS

GOOD, BAD = ([stem + letter * 3 for letter in "abcdefghijkl"] for stem in ("good", "bad"))


def tiny_encoder(folder, kind="bert", longest=24):
    import transformers

    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [*special, ".", *GOOD, *BAD, *sorted({word.lower() for word in WORDS})]
    vocabulary = {word: place for place, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=longest).save_pretrained(folder)
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    positions = longest + 2 * (kind != "bert")  # some number their positions from 2
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(words), max_position_embeddings=positions, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder
