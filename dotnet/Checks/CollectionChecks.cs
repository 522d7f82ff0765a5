using System.Collections;

namespace Checks;

internal static class CollectionChecks
{
    public static void VectorsAreBuiltFromCollectionsAndCopied()
    {
        var original = new ParameterVector(new List<Parameter> { Weights("a"), Weights("b") });
        var copy = new ParameterVector(original) { Weights("c") };
        Equal("ab", Names(original));
        Equal("abc", Names(copy));
        Equal((0, 5), (new ParameterVector(5).Count, new ParameterVector(5).Capacity));
        True(!copy.IsFixedSize && !copy.IsReadOnly && !copy.IsSynchronized);
    }

    public static void RangesAreReadWrittenAndRemoved()
    {
        ParameterVector vector = Named("abcde");
        Equal("bcd", Names(vector.GetRange(1, 3)));
        Equal("", Names(vector.GetRange(5, 0)));
        vector.SetRange(3, Named("xy"));
        Equal("abcxy", Names(vector));
        vector.InsertRange(1, ParameterVector.Repeat(Weights("r"), 2));
        Equal("arrbcxy", Names(vector));
        vector.RemoveRange(0, 2);
        vector.RemoveAt(1);
        vector.Insert(4, Weights("z"));
        Equal("rcxyz", Names(vector));
        vector.Reverse(1, 3);
        Equal("ryxcz", Names(vector));
        vector.Reverse();
        vector[0] = Weights("q");
        vector.AddRange(vector);
        Equal("qcxyrqcxyr", Names(vector));
        vector.Clear();
        Equal(0, vector.Count);
    }

    public static void VectorsCopyIntoArrays()
    {
        var vector = new IntVector { 1, 2, 3 };
        int[] array = new int[5];
        vector.CopyTo(array);
        vector.CopyTo(array, 2);
        Elements([1, 2, 1, 2, 3], array);
        vector.CopyTo(1, array, 0, 2);
        Elements([2, 3, 1, 2, 3], array);
        Throws<ArgumentException>(() => vector.CopyTo(array, 3));
        Throws<ArgumentNullException>(() => vector.CopyTo(null!));
    }

    public static void BadRangesThrowAsInCntk()
    {
        LearnerVector two = LearnerVector.Repeat(Sgd(0.1, Weights()), 2);
        Throws<ArgumentOutOfRangeException>(() => _ = two[2]);
        Throws<ArgumentOutOfRangeException>(() => two[-1] = two[0]);
        Throws<ArgumentOutOfRangeException>(() => two.GetRange(-1, 1));
        Throws<ArgumentOutOfRangeException>(() => two.GetRange(0, -1));
        Throws<ArgumentException>(() => two.GetRange(1, 2));
        Throws<ArgumentException>(() => two.RemoveRange(1, 2));
        Throws<ArgumentException>(() => two.Reverse(1, 2));
        Throws<ArgumentOutOfRangeException>(() => two.SetRange(1, two));
        Throws<ArgumentOutOfRangeException>(() => two.Insert(3, two[0]));
        Throws<ArgumentOutOfRangeException>(() => two.InsertRange(3, two));
        Throws<ArgumentOutOfRangeException>(() => two.RemoveAt(2));
        Throws<ArgumentOutOfRangeException>(() => two.Capacity = 1);
        Throws<ArgumentOutOfRangeException>(() => LearnerVector.Repeat(two[0], -1));
        Throws<ArgumentOutOfRangeException>(() => _ = new LearnerVector(-1));
        Throws<ArgumentNullException>(() => _ = new LearnerVector((ICollection)null!));
        Throws<ArgumentNullException>(() => two.AddRange(null!));
        Throws<ArgumentNullException>(() => two.Add(null!));
        Equal(2, two.Count);
    }

    public static void SearchFindsAnotherWrapperOfTheSameParameter()
    {
        Parameter w = Weights("w");
        Parameter again = CNTKLib.Square(w).Parameters()[0];
        var vector = new ParameterVector { Weights("a"), w, Weights("b"), w };
        Equal((1, 3), (vector.IndexOf(again), vector.LastIndexOf(again)));
        True(vector.Remove(again) && vector.Contains(again) && !vector.Contains(Weights("w")));
        Equal("abw", Names(vector));
    }

    public static void EnumeratorsGuardTheirEnds()
    {
        ParameterVector vector = Named("ab");
        ParameterVector.ParameterVectorEnumerator walk = vector.GetEnumerator();
        Throws<InvalidOperationException>(() => _ = walk.Current);
        True(walk.MoveNext() && walk.Current.Name == "a" && walk.MoveNext() && walk.Current.Name == "b");
        True(!walk.MoveNext());
        Throws<InvalidOperationException>(() => _ = walk.Current);
        walk.Reset();
        True(walk.MoveNext() && walk.Current.Name == "a");
        vector.Add(Weights());
        True(!walk.MoveNext());
        Throws<InvalidOperationException>(walk.Reset);
    }

    public static void MapsRejectMissingAndRepeatedKeys()
    {
        Variable a = Input(1, "a");
        Variable b = Input(1, "b");
        var map = new UnorderedMapVariableVariable { { a, b } };
        var copy = new UnorderedMapVariableVariable(map) { [b] = a };
        Throws<ArgumentOutOfRangeException>(() => _ = map[b]);
        Throws<ArgumentOutOfRangeException>(() => map.Add(a, a));
        True(map.Contains(new(a, b)) && !map.Remove(new KeyValuePair<Variable, Variable>(a, a)));
        Elements([a, b], copy.Keys);
        Elements([b, a], copy.Values);
        foreach (KeyValuePair<Variable, Variable> entry in copy)
        {
            True(copy.Remove(entry.Key));
        }

        True(copy.empty() && !map.empty());
    }

    public static void PairsAreCopiedAndReachPython()
    {
        var first = new PairSizeTDouble(1, 0.25);
        var second = new PairSizeTDouble(first) { second = 0.125 };
        Equal((1u, 0.25), (first.first, first.second));
        Equal((0u, 0.0), (new PairSizeTDouble().first, new PairSizeTDouble().second));

        Parameter w = Weights();
        Variable x = Input(2);
        var schedule = new TrainingParameterScheduleDouble(new VectorPairSizeTDouble { first, second }, 1, 1);
        Learner learner = CNTKLib.SGDLearner(new ParameterVector { w }, schedule);
        Function loss = CNTKLib.Square(CNTKLib.Minus(w, x));
        Equal(0.25, learner.LearningRate());
        CNTKLib.CreateTrainer(loss, loss, loss, new LearnerVector { learner })
            .TrainMinibatch(new Dictionary<Variable, Value> { [x] = Value.CreateBatch(Shape(2), [0f, 0f], Cpu) }, false, Cpu);
        Equal(0.125, learner.LearningRate());
    }

    private static ParameterVector Named(string letters) => new(letters.Select(letter => Weights($"{letter}")).ToList());

    private static string Names(ParameterVector vector) => string.Concat(vector.Select(parameter => parameter.Name));
}
