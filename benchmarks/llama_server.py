"""SmolVLM under llama.cpp: its weights as GGUF files, and a server on this machine that answers from them.

llama.cpp's packages carry no converter, so the files are written here with its `gguf` library.
"""

import base64
import json
import mimetypes
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

TEXT, VISION = "text.gguf", "vision.gguf"
_START_SECONDS = 120


def write_gguf(weights: str, folder: Path, precision: str) -> None:
    import gguf
    from safetensors.torch import load_file
    from transformers import AutoConfig, AutoProcessor
    from transformers.utils import cached_file

    folder.mkdir()
    config, processor = AutoConfig.from_pretrained(weights), AutoProcessor.from_pretrained(weights)
    text, vision = gguf.GGUFWriter(folder / TEXT, "llama"), gguf.GGUFWriter(folder / VISION, "clip")
    _describe_text(text, config.text_config)
    _describe_tokenizer(
        text, processor, json.loads(Path(cached_file(weights, "tokenizer.json")).read_bytes())
    )
    _describe_vision(vision, config, processor.image_processor)

    language = config.text_config
    text_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, language.num_hidden_layers)
    vision_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config.vision_config.num_hidden_layers)
    for name, tensor in load_file(cached_file(weights, "model.safetensors")).items():
        writer, names = (
            (vision, vision_names) if "vision_model" in name or "connector" in name else (text, text_names)
        )
        if writer is text and name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs of a head's values, and transformers its two halves.
            tensor = tensor.unflatten(0, (-1, 2, language.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        is_matrix = tensor.dim() == 2 and "position_embedding" not in name
        kind = gguf.GGMLQuantizationType[precision.upper() if is_matrix else "F32"]
        theirs = names.get_name(name.replace("text_model.", ""), try_suffixes=(".weight", ".bias"))
        writer.add_tensor(theirs, gguf.quantize(tensor.float().numpy(), kind), raw_dtype=kind)
    for writer in (text, vision):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _describe_text(writer: Any, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _describe_tokenizer(writer: Any, processor: Any, described: dict[str, Any]) -> None:
    from gguf import TokenType

    ids, added = processor.tokenizer.get_vocab(), processor.tokenizer.get_added_vocab()
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in added else TokenType.NORMAL for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in described["model"]["merges"]])
    writer.add_bos_token_id(ids["<|im_start|>"])
    writer.add_eos_token_id(ids["<end_of_utterance>"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(processor.chat_template)


def _describe_vision(writer: Any, config: Any, images: Any) -> None:
    vision = config.vision_config
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_attention_layernorm_eps(vision.layer_norm_eps)
    writer.add_vision_block_count(vision.num_hidden_layers)
    writer.add_vision_embedding_length(vision.hidden_size)
    writer.add_vision_feed_forward_length(vision.intermediate_size)
    writer.add_vision_head_count(vision.num_attention_heads)
    writer.add_vision_image_mean(list(images.image_mean))
    writer.add_vision_image_size(vision.image_size)
    writer.add_vision_image_std(list(images.image_std))
    writer.add_vision_patch_size(vision.patch_size)
    writer.add_vision_projection_dim(config.text_config.hidden_size)
    writer.add_vision_projector_scale_factor(config.scale_factor)
    writer.add_vision_use_gelu(True)
    # Without a size to enlarge images to, llama.cpp cuts no tiles and reads only the whole image.


class LlamaServer:
    def __init__(self, program: str, files: Path, threads: int, flash_attention: str) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self._address = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        options = {
            "--model": files / TEXT,
            "--mmproj": files / VISION,
            "--host": "127.0.0.1",
            "--port": port,
            "--threads": threads,
            "--flash-attn": flash_attention,
            "--parallel": 1,
            "--ctx-size": 1024,
            "--cache-ram": 0,
            "--verbosity": 4,  # newer builds name their CPU features only from this level on
        }
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        command = [program, *(str(word) for option in options.items() for word in option)]
        self._process = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                cause = self._logged()[-1500:]
                self.close()
                raise RuntimeError(f"{program} did not start:\n{cause}")
            time.sleep(0.1)

    def _logged(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def features(self) -> list[str]:
        """What this build can use of the CPU, which decides its speed."""
        line = self._logged().partition("system_info:")[2].partition("\n")[0]
        return re.findall(r"\b([A-Z][A-Z0-9_]+) = 1\b", line)

    def _is_ready(self) -> bool:
        try:
            self._opener.open(f"{self._address}/health").close()
        except OSError:
            return False
        return True

    def ask(self, image: Path, text: str, most_tokens: int) -> str:
        url = f"data:{mimetypes.guess_type(image)[0]};base64,{base64.b64encode(image.read_bytes()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
        body = {
            "messages": [{"role": "user", "content": content}],
            "temperature": 0,
            "max_tokens": most_tokens,
        }
        request = urllib.request.Request(
            f"{self._address}/v1/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with self._opener.open(request) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._log.close()
