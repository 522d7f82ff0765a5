namespace CNTK.Bridge;

/// <summary>What a vector, pair or map has its own object for, so that a program may dispose of the one that it has.</summary>
internal interface IElement
{
    /// <summary>For the container to keep. What C++ passed by value is copied.</summary>
    object Copy();

    /// <summary>For a program that reads the container. Changes through it reach the element.</summary>
    object Share();
}
