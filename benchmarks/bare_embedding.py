"""The baseline for learning: embed a JSON list of texts from stdin with ONNX Runtime alone.

Usage: bare_embedding.py TOKENIZER WEIGHTS. It uses the fastest configuration that we know.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(sys.argv[1])
tokenizer.no_padding()
tokenizer.enable_truncation(256)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[2], options, providers=["CPUExecutionProvider"])


def embed(text: str) -> object:
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    return session.run(None, inputs)[0][0].mean(axis=0)


with ThreadPoolExecutor(os.cpu_count()) as pool:
    print(len(list(pool.map(embed, json.load(sys.stdin)))))
