"""PaddleOCR's archive has its scripts, but no model, loss, optimizer or metric."""

import paddle


class Recogniser(paddle.nn.Layer):
    def __init__(self, classes):
        super().__init__()
        self.columns = paddle.nn.Conv2D(3, classes, (32, 4), (32, 4))

    def forward(self, images):
        return self.columns(images).squeeze(2).transpose([0, 2, 1])


class Accuracy:
    main_indicator, hits = "acc", ()

    def __call__(self, texts, batch):
        self.hits += tuple(read[0] == label[0] for read, label in zip(*texts, strict=True))

    def get_metric(self):
        hits, self.hits = self.hits, ()
        return {"acc": sum(hits) / len(hits), "samples": len(hits)}


def build_model(config):
    return Recogniser(config["Head"]["out_channels"])


def apply_to_static(model, config, logger):
    return model


def build_loss(config):
    return lambda scores, batch: {"loss": paddle.nn.functional.cross_entropy(scores, batch[1])}


def build_optimizer(config, epochs, step_each_epoch, model):
    return paddle.optimizer.SGD(0.01, parameters=model.parameters()), 0.01, None


def build_metric(config):
    return Accuracy()
