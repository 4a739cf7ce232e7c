from argparse import Namespace

from bdq.serve.server.settings import ServerSettings

from .arguments import Output, Parser, add_settings, given_settings


def add_arguments(parser: Parser) -> None:
    parser.epilog = "Each setting can also be an environment variable, such as BDQ_MAX_BATCH."
    models = ServerSettings.model_fields["models"]
    parser.add_argument("models", nargs="*", metavar="FILE.onnx", help=models.description)
    add_settings(parser, ServerSettings, skip={"models"})


def run(arguments: Namespace, output: Output) -> None:
    from bdq.serve.server.supervisor import serve

    settings = ServerSettings.with_environment(given_settings(arguments, ServerSettings))
    serve(settings, on_ready=output)
