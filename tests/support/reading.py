"""Short forms for the tests of readers."""

import numpy as np

import cntk_bridge


def source_of(deserializers, /, randomize=False, api=cntk_bridge, sweeps=1, samples=None, **settings):
    """A composite source. The settings are properties of its configuration."""
    config = api.MinibatchSourceConfig(deserializers, randomize)
    if samples:
        config.SetMaxSamples(samples)
    elif sweeps:
        config.SetMaxSweeps(sweeps)
    for name, value in settings.items():
        setattr(config, name, value)
    return api.CNTKLib.CreateCompositeMinibatchSource(config)


def text_source(path, streams, randomize=False, api=cntk_bridge, **settings):
    """Each stream is the arguments of a StreamConfiguration."""
    deserializer = api.CNTKLib.CTFDeserializer(path, [api.StreamConfiguration(*x) for x in streams])
    return source_of([deserializer], randomize, api, **settings)


def sequences(minibatch, name):
    """A stream's sequences, each as a flat list of numbers."""
    stream = next(x for x in minibatch if x.m_name == name)
    variable = cntk_bridge.Variable.InputVariable(stream.m_sampleLayout, stream.m_elementType)
    return [x.tolist() for x in minibatch[stream].data.GetDenseData(variable)]


def drain(source, name, *request):
    """A stream's sequences in each minibatch that is left."""
    return [sequences(x, name) for x in iter(lambda: source.GetNextMinibatch(*request), {})]


def numbers_of(source, name, size=1000):
    """All the numbers that are left in a stream."""
    return np.concatenate([x for minibatch in drain(source, name, size) for x in minibatch])


def with_keys(api, dictionary, keys):
    """The dictionary, after entries are added as C# adds them."""
    for key, value in keys.items():
        if api is cntk_bridge:
            dictionary.Add(key, api.DictionaryValue(value))
            continue
        dictionary[key] = value
        if dictionary.original:  # CNTK's Python binding has no Add
            api.connection(
                dictionary.original, "__setitem__", key, api.connection("", "DictionaryValue", value)
            )
    return dictionary
